// An on-policy actor's action distribution: a categorical one for each choice, or a Gaussian with learnt standard
// deviations. `outputs` and `gradient` are [the actor's outputs][COLUMNS].

typedef struct { floatv log_probability, entropy, std; } Likelihood;

// Each sample's loss, and its derivative with respect to the loss's one input.
typedef struct { floatv loss, grad; } Objective;

INLINE Objective squared_error(floatv value, floatv target) {
    return (Objective){(value - target) * (value - target), 2.0f * (value - target)};
}

#if OPTIONS
INLINE void select_action(const global Memory *m, ActionRequest request) {
    sample_choices(request, false, random_key(request.seed, STREAM_POLICY, request.step), request.env * ACTION_SIZE);
}

// Evaluates the actions in column `c`, and overwrites that column of `outputs` with each option's log probability.
INLINE Likelihood evaluate_actions(const global Memory *m, const global Workspace *w, const global Chunk *batch,
                                   global floatv *outputs, int c) {
    Likelihood sum = {0.0f, 0.0f, 0.0f};
    for (int choice = 0, first = 0; choice < ACTION_SIZE; first += CHOICES[choice++]) {
        global floatv *logits = outputs + first * COLUMNS + c;
        floatv max_logit = -INFINITY, total = 0.0f;
        for (int i = 0; i < CHOICES[choice]; i++) {
            if (MASKED)
                logits[i * COLUMNS] = batch->observations[MASKED * (FEATURES + first + i) * COLUMNS + c] > 0.0f
                                    ? logits[i * COLUMNS] : -1e8f;
            max_logit = logits[i * COLUMNS] > max_logit ? logits[i * COLUMNS] : max_logit;
        }
        for (int i = 0; i < CHOICES[choice]; i++) total += vector_exp(logits[i * COLUMNS] - max_logit);
        const floatv log_total = vector_log(total);
        for (int i = 0; i < CHOICES[choice]; i++) {
            const floatv log_p = logits[i * COLUMNS] - max_logit - log_total;
            logits[i * COLUMNS] = log_p;
            sum.log_probability += batch->actions[choice * COLUMNS + c] == (float)i ? log_p : 0.0f;
            sum.entropy -= vector_exp(log_p) * log_p;
        }
    }
    return sum;
}

// Backpropagates `grad`, the loss's gradient at each field of the likelihood, to the outputs.
INLINE void evaluate_actions_backward(const global Memory *m, global Workspace *w, const global Chunk *batch,
                                      const global floatv *outputs, int c, Likelihood grad, global floatv *gradient) {
    for (int choice = 0, first = 0; choice < ACTION_SIZE; first += CHOICES[choice++]) {
        const global floatv *log_p = outputs + first * COLUMNS + c;
        floatv entropy = 0.0f;
        for (int i = 0; i < CHOICES[choice]; i++) entropy -= vector_exp(log_p[i * COLUMNS]) * log_p[i * COLUMNS];
        for (int i = 0; i < CHOICES[choice]; i++) {
            const floatv p = vector_exp(log_p[i * COLUMNS]);
            const floatv taken = batch->actions[choice * COLUMNS + c] == (float)i ? (floatv)1.0f : 0.0f;
            gradient[(first + i) * COLUMNS + c] =
                grad.log_probability * (taken - p) - grad.entropy * p * (log_p[i * COLUMNS] + entropy);
        }
    }
}
#else
#if SDE
#define ACTION_NOISE(m, request, i) exploration_noise(m, request, i)
#define LOG_STD(m, w, i, c) (0.5f * vector_log((w)->variances[(i) * COLUMNS + (c)]))
#else
#define ACTION_NOISE(m, request, i) (vector_exp((m)->online[LOG_STD_START + (i)]).s0 * policy_normal(request, i))
#define LOG_STD(m, w, i, c) ((floatv)(WEIGHTS(m)[LOG_STD_START + (i)]))  // with fewer brackets, Clang crashes
#endif

INLINE void select_action(const global Memory *m, ActionRequest request) {
    for (int i = 0; i < ACTION_SIZE; i++) request.action[i] = request.outputs[i] + ACTION_NOISE(m, request, i);
}

INLINE Likelihood evaluate_actions(const global Memory *m, const global Workspace *w, const global Chunk *batch,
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

// Also stores each sample's gradient at log_std in w->noise. With SDE it stores what log_std_gradient expects.
INLINE void evaluate_actions_backward(const global Memory *m, global Workspace *w, const global Chunk *batch,
                                      const global floatv *outputs, int c, Likelihood grad, global floatv *gradient) {
    for (int i = 0; i < ACTION_SIZE; i++) {
        const floatv inverse_std = vector_exp(-LOG_STD(m, w, i, c));
        const floatv z = (batch->actions[i * COLUMNS + c] - outputs[i * COLUMNS + c]) * inverse_std;
        gradient[i * COLUMNS + c] = grad.log_probability * z * inverse_std;
        w->noise[i * COLUMNS + c] = grad.log_probability * (z * z - 1.0f) + grad.entropy;
#if SDE
        w->variances[i * COLUMNS + c] = w->noise[i * COLUMNS + c] / w->variances[i * COLUMNS + c];
#endif
    }
}
#endif
