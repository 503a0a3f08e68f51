// An on-policy actor's distribution: a softmax for each choice, or a Gaussian with learnt deviations.

typedef struct { floatv log_probability, entropy, std; } Likelihood;

// Each sample's loss, and its derivative for the one value that it is a function of.
typedef struct { floatv loss, slope; } Objective;

BLOCK Objective squared_error(floatv value, floatv target) {
    return (Objective){(value - target) * (value - target), 2.0f * (value - target)};
}

#if OPTIONS
BLOCK void choose(const global Memory *m, Turn turn) {
    draw_choices(turn, false, draw_key(turn.seed, STREAM_POLICY, turn.step), turn.env * ACTION_SIZE);
}

// Of the actions in column `c`. It turns those outputs into each option's log probability.
BLOCK Likelihood likelihood(const global Memory *m, const global Workspace *w, const global Chunk *batch,
                            global floatv *outputs, int c) {
    Likelihood sum = {0.0f, 0.0f, 0.0f};
    for (int choice = 0, first = 0; choice < ACTION_SIZE; first += CHOICES[choice++]) {
        global floatv *logits = outputs + first * COLUMNS + c;
        floatv top = -INFINITY, total = 0.0f;
        for (int i = 0; i < CHOICES[choice]; i++) {
            if (MASKED)
                logits[i * COLUMNS] = batch->observations[MASKED * (FEATURES + first + i) * COLUMNS + c] > 0.0f
                                    ? logits[i * COLUMNS] : -1e8f;
            top = logits[i * COLUMNS] > top ? logits[i * COLUMNS] : top;
        }
        for (int i = 0; i < CHOICES[choice]; i++) total += vector_exp(logits[i * COLUMNS] - top);
        const floatv log_total = vector_log(total);
        for (int i = 0; i < CHOICES[choice]; i++) {
            const floatv log_p = logits[i * COLUMNS] = logits[i * COLUMNS] - top - log_total;
            sum.log_probability += batch->actions[choice * COLUMNS + c] == (float)i ? log_p : 0.0f;
            sum.entropy -= vector_exp(log_p) * log_p;
        }
    }
    return sum;
}

// From the loss's gradient for each part of that likelihood to its gradient for the outputs.
BLOCK void likelihood_backward(const global Memory *m, global Workspace *w, const global Chunk *batch,
                               const global floatv *outputs, int c, Likelihood slope, global floatv *gradient) {
    for (int choice = 0, first = 0; choice < ACTION_SIZE; first += CHOICES[choice++]) {
        const global floatv *log_p = outputs + first * COLUMNS + c;
        floatv entropy = 0.0f;
        for (int i = 0; i < CHOICES[choice]; i++) entropy -= vector_exp(log_p[i * COLUMNS]) * log_p[i * COLUMNS];
        for (int i = 0; i < CHOICES[choice]; i++) {
            const floatv p = vector_exp(log_p[i * COLUMNS]);
            const floatv taken = batch->actions[choice * COLUMNS + c] == (float)i ? (floatv)1.0f : 0.0f;
            gradient[(first + i) * COLUMNS + c] =
                slope.log_probability * (taken - p) - slope.entropy * p * (log_p[i * COLUMNS] + entropy);
        }
    }
}
#else
#if SDE
#define ACTION_NOISE(m, turn, i) exploration_noise(m, turn, i)
#define LOG_STD(m, w, i, c) (0.5f * vector_log((w)->variances[(i) * COLUMNS + (c)]))
#else
#define ACTION_NOISE(m, turn, i) (vector_exp((m)->online[LOG_STD_START + (i)]).s0 * policy_normal(turn, i))
#define LOG_STD(m, w, i, c) ((floatv)(WEIGHTS(m)[LOG_STD_START + (i)]))  // with fewer brackets, Clang crashes
#endif

BLOCK void choose(const global Memory *m, Turn turn) {
    for (int i = 0; i < ACTION_SIZE; i++) turn.action[i] = turn.outputs[i] + ACTION_NOISE(m, turn, i);
}

BLOCK Likelihood likelihood(const global Memory *m, const global Workspace *w, const global Chunk *batch,
                            global floatv *outputs, int c) {
    Likelihood sum = {0.0f, 0.0f, 0.0f};
    for (int i = 0; i < ACTION_SIZE; i++) {
        const floatv log_std = LOG_STD(m, w, i, c), inverse_std = vector_exp(-log_std);
        const floatv z = (batch->actions[i * COLUMNS + c] - outputs[i * COLUMNS + c]) * inverse_std;
        sum.log_probability -= 0.5f * z * z + log_std + HALF_LOG_TWO_PI;
        sum.entropy += 0.5f + HALF_LOG_TWO_PI + log_std;
        sum.std += 1.0f / (ACTION_SIZE * inverse_std);
    }
    return sum;
}

// It leaves each sample's gradient for the log deviations in w->noise, or with SDE what log_std_gradient takes.
BLOCK void likelihood_backward(const global Memory *m, global Workspace *w, const global Chunk *batch,
                               const global floatv *outputs, int c, Likelihood slope, global floatv *gradient) {
    for (int i = 0; i < ACTION_SIZE; i++) {
        const floatv inverse_std = vector_exp(-LOG_STD(m, w, i, c));
        const floatv z = (batch->actions[i * COLUMNS + c] - outputs[i * COLUMNS + c]) * inverse_std;
        gradient[i * COLUMNS + c] = slope.log_probability * z * inverse_std;
        w->noise[i * COLUMNS + c] = slope.log_probability * (z * z - 1.0f) + slope.entropy;
#if SDE
        w->variances[i * COLUMNS + c] = w->noise[i * COLUMNS + c] / w->variances[i * COLUMNS + c];
#endif
    }
}
#endif
