// Chooses each environment's action, and explores with the same random numbers as kernels/acting.py.

#if OPTIONS
constant int CHOICES[] = {OPTION_COUNTS};

INLINE bool is_allowed(const global Observation *observation, int option) {
#if MASKED
    return observation->mask[option] > 0.0f;
#else
    return true;
#endif
}

// Samples each choice uniformly among its allowed options.
INLINE void random_action(const global Observation *observation, ulong key, int first_index, global float *action) {
    for (int choice = 0, first = 0; choice < ACTION_SIZE; first += CHOICES[choice++]) {
        int allowed = 0, passed = 0, option = 0;
        for (int i = 0; i < CHOICES[choice]; i++) allowed += is_allowed(observation, first + i);
        const float threshold = allowed * random_uniform(key, first_index + choice);
        for (; option < CHOICES[choice] - 1; option++) {
            passed += is_allowed(observation, first + option);
            if (passed > threshold) break;
        }
        action[choice] = option;
    }
}
#else
INLINE void random_action(const global Observation *observation, ulong key, int first_index, global float *action) {
    for (int i = 0; i < ACTION_SIZE; i++) action[i] = 2.0f * random_uniform(key, first_index + i) - 1.0f;
}
#endif

// Replaces the action by a uniform one with probability `epsilon`, and then adds any action noise. One lane runs this.
INLINE void explore(global Memory *m, Context ctx, const global Observation *observation, float epsilon,
                    global float *action) {
    const ulong seed = ctx.counters->seed, key = random_key(seed, STREAM_EXPLORATION, ctx.step);
    const int env = ctx.first, first_index = env * (1 + ACTION_SIZE);
    if (random_uniform(key, first_index) < epsilon) random_action(observation, key, first_index + 1, action);
#if !OPTIONS && !ON_POLICY
    for (int i = 0; i < ACTION_SIZE && m->settings.noise_scale > 0.0f; i++) {
        const float normal = random_normal(random_key(seed, STREAM_ACTION_NOISE, ctx.step), env * ACTION_SIZE + i);
        global float *noise = &m->action_noise[env][i];
        *noise = m->settings.noise_decay * *noise + m->settings.noise_scale * normal;
        action[i] = clip_symmetric(action[i] + *noise, 1.0f);
    }
#endif
}

// Fills actions [ENVS][ACTION_SIZE] for observations [ENVS].
INLINE void act(WorkGroup group, global Memory *m, const Counters *counters, ulong step, float exploration,
                const global Observation *observations, global float *actions) {
    global Workspace *w = &m->workspaces[0];
    update_observation_moments(group, m, observations);
    NO_UNROLL for (int env = 0; env < ENVS; env++) {
        const Context ctx = {counters, m->online, 0, 0.0f, env, ENVS, 0, ENVS, step, env == ENVS - 1};
        global float *action = actions + env * ACTION_SIZE;
        PARALLEL_FOR(group, i, FEATURES)
            w->observations[i] = normalise_observation(m, i, observations[env].features[i]);
#if MASKED
        PARALLEL_FOR(group, i, OPTIONS) w->masks[i] = observations[env].mask[i];
#endif
#if STATE_SIZE
        copy_floats(group, m->states[env], w->states, STATE_SIZE);
#endif
        BARRIER();
        if (ON_POLICY || exploration < 1.0f) select_action(group, m, ctx);
#if STATE_SIZE
        copy_floats(group, w->next_states, m->next_states[env], STATE_SIZE);
#endif
        if (group.lane == 0) {
            for (int i = 0; i < ACTION_SIZE; i++) action[i] = w->results[i];
            if (!ON_POLICY) explore(m, ctx, &observations[env], exploration, action);
        }
        BARRIER();
    }
}
