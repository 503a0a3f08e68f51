// State-dependent exploration (Raffin et al., 2021), as in pytorch/sde.py.
//
// An action's noise is the actor's last hidden layer, [LATENT], times an exploration matrix of normal weights with
// learnt standard deviations.

#define LATENT_ROW (ACTOR_DENSE[ACTOR_LAYERS - 2].row)
#define SDE_VECTORS (ACTION_SIZE * VECTORS(LATENT))  // an exploration matrix is [ACTION_SIZE][PAD(LATENT)]

INLINE floatv deviations(const global Memory *m, int vector) {
    return vector_exp(AS_VECTORS(m->online + LOG_STD_START)[vector]);
}

// Returns one vector of this key's exploration matrix number `matrix`.
INLINE floatv noise_weights(const global Memory *m, ulong key, int matrix, int vector) {
    const int dimension = vector / VECTORS(LATENT), unit = vector % VECTORS(LATENT) * VEC;
    return deviations(m, vector)
         * random_normals(key, (matrix * ACTION_SIZE + dimension) * LATENT + unit + VECTOR_INDICES);
}

// Returns the noise for acting. An environment's matrix is sampled again at each round, and every sde_sample_freq steps
// within a round.
INLINE float exploration_noise(const global Memory *m, ActionRequest request, int dimension) {
    const ulong age = request.step / ENVS % (ulong)m->settings.sde_round_length % (ulong)m->settings.sde_sample_freq;
    const ulong key = random_key(request.seed, STREAM_POLICY, request.step - age * ENVS);
    floatv sum = 0.0f;
    NO_UNROLL for (int v = 0; v < VECTORS(LATENT); v++)
        sum += AS_VECTORS(m->acting_activations + LATENT_ROW)[v]
             * noise_weights(m, key, request.env, dimension * VECTORS(LATENT) + v);
    return vector_sum(sum);
}

// After the actor's forward pass, fills w->variances [ACTION_SIZE][COLUMNS]. Off-policy it also samples w->noise, with
// one matrix for the whole batch.
INLINE void compute_variances(WorkGroup group, const global Memory *m, global Workspace *w, ulong key) {
    NO_UNROLL PARALLEL_FOR(group, v, SDE_VECTORS) {
        AS_VECTORS(w->weight_variances)[v] = deviations(m, v) * deviations(m, v);
        if (!ON_POLICY) AS_VECTORS(w->noise_weights)[v] = noise_weights(m, key, 0, v);
    }
    BARRIER();
    NO_UNROLL PARALLEL_FOR(group, i, ACTION_SIZE * COLUMNS) {
        floatv variance = 0.0f, noise = 0.0f;
        NO_UNROLL for (int unit = 0; unit < LATENT; unit++) {
            const floatv h = w->actor[(LATENT_ROW + unit) * COLUMNS + i % COLUMNS];
            variance += h * h * w->weight_variances[i / COLUMNS * PAD(LATENT) + unit];
            if (!ON_POLICY) noise += h * w->noise_weights[i / COLUMNS * PAD(LATENT) + unit];
        }
        w->variances[i] = variance + 1e-6f;
        w->noise[i] = noise;
    }
    BARRIER();
}

// The next two functions expect the loss's gradient at the noise in w->noise, and twice its gradient at the variances
// in w->variances.

INLINE void log_std_gradient(WorkGroup group, global Workspace *w, bool accumulate) {
    BARRIER();
    NO_UNROLL PARALLEL_FOR(group, i, ACTION_SIZE * PAD(LATENT)) {
        const int dimension = i / PAD(LATENT), unit = i % PAD(LATENT);
        floatv sum = 0.0f;
        NO_UNROLL for (int c = 0; c < COLUMNS && unit < LATENT; c++) {
            const floatv h = w->actor[(LATENT_ROW + unit) * COLUMNS + c];
            sum += w->variances[dimension * COLUMNS + c] * h * h * w->weight_variances[i];
            if (!ON_POLICY) sum += w->noise[dimension * COLUMNS + c] * h * w->noise_weights[i];
        }
        w->gradient[LOG_STD_START + i] = vector_sum(sum) + (accumulate ? w->gradient[LOG_STD_START + i] : 0.0f);
    }
    BARRIER();
}

// mlp_backward for the actor, whose last hidden layer learns from the noise as well as from the means.
INLINE void backward_with_noise(WorkGroup group, const global Memory *m, global Workspace *w) {
    mlp_backward(group, layers_of(ACTOR, ACTOR_LAYERS - 2, 2), m->online, w->actor, w->deltas);
    NO_UNROLL PARALLEL_FOR(group, i, LATENT * COLUMNS) {
        const floatv h = w->actor[LATENT_ROW * COLUMNS + i];
        floatv grad = 0.0f;
        for (int dimension = 0; dimension < ACTION_SIZE; dimension++) {
            const int weight = dimension * PAD(LATENT) + i / COLUMNS, column = dimension * COLUMNS + i % COLUMNS;
            grad += w->noise[column] * w->noise_weights[weight]
                  + w->variances[column] * h * w->weight_variances[weight];
        }
        w->deltas[LATENT_ROW * COLUMNS + i] += activation_backward(ACTIVATION, h, grad);
    }
    BARRIER();
    mlp_backward(group, layers_of(ACTOR, 0, ACTOR_LAYERS - 1), m->online, w->actor, w->deltas);
}
