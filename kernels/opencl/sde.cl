// State-dependent exploration (Raffin et al., 2021), as in pytorch/sde.py.
//
// An action's noise is the actor's last hidden layer, times a matrix of normal weights with learnt deviations.

#define LATENT_ROW (ACTOR_DENSE[ACTOR_LAYERS - 2].row)
#define SDE_VECTORS (ACTION_SIZE * VECTORS(LATENT))  // a matrix is [ACTION_SIZE][PAD(LATENT)]

BLOCK floatv deviations(const global Memory *m, int vector) {
    return vector_exp(AS_VECTORS(m->online + LOG_STD_START)[vector]);
}

// One vector of the matrix number `matrix` under this key.
BLOCK floatv noise_weights(const global Memory *m, ulong key, int matrix, int vector) {
    const int dimension = vector / VECTORS(LATENT), unit = vector % VECTORS(LATENT) * VEC;
    return deviations(m, vector) * draw_normals(key, (matrix * ACTION_SIZE + dimension) * LATENT + unit + PLACES);
}

// For acting. An environment's matrix is drawn again at each round, and every sde_every steps within one.
BLOCK float exploration_noise(const global Memory *m, Turn turn, int dimension) {
    const ulong age = turn.step / ENVS % (ulong)m->settings.sde_round % (ulong)m->settings.sde_every;
    const ulong key = draw_key(turn.seed, STREAM_POLICY, turn.step - age * ENVS);
    floatv sum = 0.0f;
    KEEP_LOOP for (int v = 0; v < VECTORS(LATENT); v++)
        sum += AS_VECTORS(m->acting + LATENT_ROW)[v] * noise_weights(m, key, turn.env, dimension * VECTORS(LATENT) + v);
    return vector_sum(sum);
}

// After the actor's forward pass, it leaves w->variances. Off-policy it also draws w->noise, from one matrix for all.
BLOCK void find_variances(Team team, const global Memory *m, global Workspace *w, ulong key) {
    KEEP_LOOP SHARE(team, v, SDE_VECTORS) {
        AS_VECTORS(w->weight_variances)[v] = deviations(m, v) * deviations(m, v);
        if (!ON_POLICY) AS_VECTORS(w->noise_weights)[v] = noise_weights(m, key, 0, v);
    }
    BARRIER();
    KEEP_LOOP SHARE(team, i, ACTION_SIZE * COLUMNS) {
        floatv variance = 0.0f, noise = 0.0f;
        KEEP_LOOP for (int unit = 0; unit < LATENT; unit++) {
            const floatv h = w->actor[(LATENT_ROW + unit) * COLUMNS + i % COLUMNS];
            variance += h * h * w->weight_variances[i / COLUMNS * PAD(LATENT) + unit];
            if (!ON_POLICY) noise += h * w->noise_weights[i / COLUMNS * PAD(LATENT) + unit];
        }
        w->variances[i] = variance + 1e-6f;
        w->noise[i] = noise;
    }
    BARRIER();
}

// These two take the loss's gradient for the noise in w->noise, and twice that for the variances in w->variances.

BLOCK void log_std_gradient(Team team, global Workspace *w, bool adds) {
    BARRIER();
    KEEP_LOOP SHARE(team, i, ACTION_SIZE * PAD(LATENT)) {
        const int dimension = i / PAD(LATENT), unit = i % PAD(LATENT);
        floatv sum = 0.0f;
        KEEP_LOOP for (int c = 0; c < COLUMNS && unit < LATENT; c++) {
            const floatv h = w->actor[(LATENT_ROW + unit) * COLUMNS + c];
            sum += w->variances[dimension * COLUMNS + c] * h * h * w->weight_variances[i];
            if (!ON_POLICY) sum += w->noise[dimension * COLUMNS + c] * h * w->noise_weights[i];
        }
        w->gradient[LOG_STD_START + i] = vector_sum(sum) + (adds ? w->gradient[LOG_STD_START + i] : 0.0f);
    }
    BARRIER();
}

// mlp_backward for the actor, whose last hidden layer learns from the noise as well as from the means.
BLOCK void backward_with_noise(Team team, const global Memory *m, global Workspace *w) {
    mlp_backward(team, layers_of(ACTOR, ACTOR_LAYERS - 2, 2), m->online, w->actor, w->deltas);
    KEEP_LOOP SHARE(team, i, LATENT * COLUMNS) {
        const floatv h = w->actor[LATENT_ROW * COLUMNS + i];
        floatv slope = 0.0f;
        for (int dimension = 0; dimension < ACTION_SIZE; dimension++) {
            const int weight = dimension * PAD(LATENT) + i / COLUMNS, column = dimension * COLUMNS + i % COLUMNS;
            slope += w->noise[column] * w->noise_weights[weight] + w->variances[column] * h * w->weight_variances[weight];
        }
        w->deltas[LATENT_ROW * COLUMNS + i] += activation_backward(ACTIVATION, h, slope);
    }
    BARRIER();
    mlp_backward(team, layers_of(ACTOR, 0, ACTOR_LAYERS - 1), m->online, w->actor, w->deltas);
}
