// Running statistics that normalise observations and rewards, as in kernels/normaliser.py.

#if NORMALISES_OBSERVATIONS || NORMALISES_REWARDS
// Adds ENVS samples, given the sum of their offsets from the mean and the sum of those offsets squared. Returns the new
// scale.
INLINE float update_moments(global moment_t *count, global moment_t *mean, global moment_t *variance, moment_t offsets,
                            moment_t squares) {
    const moment_t total = *count + ENVS, shift = offsets / total;
    *variance = (*variance * *count + squares) / total - shift * shift;
    *mean += shift;
    *count = total;
    return 1 / sqrt(*variance + 1e-8);
}
#endif

// `observations` is [ENVS].
INLINE void update_observation_moments(WorkGroup group, global Memory *m, const global Observation *observations) {
#if NORMALISES_OBSERVATIONS
    PARALLEL_FOR(group, i, FEATURES) {
        global moment_t *count = &m->observation_moments[0][i], *mean = count + FEATURES;
        moment_t offsets = 0, squares = 0;
        for (int env = 0; env < ENVS; env++) {
            const moment_t offset = observations[env].features[i] - *mean;
            offsets += offset;
            squares += offset * offset;
        }
        m->scale[i] = update_moments(count, mean, mean + FEATURES, offsets, squares);
        m->shift[i] = *mean;
    }
    BARRIER();
#endif
}

// `transitions` is [ENVS].
INLINE void update_return_moments(WorkGroup group, global Memory *m, const global Transition *transitions) {
#if NORMALISES_REWARDS
    if (group.lane == 0) {
        global moment_t *moments = m->return_moments;
        moment_t offsets = 0, squares = 0;
        for (int env = 0; env < ENVS; env++) {
            const moment_t running = m->running_returns[env] * m->settings.gamma + transitions[env].rewards;
            offsets += running - moments[1];
            squares += (running - moments[1]) * (running - moments[1]);
            m->running_returns[env] = running * transitions[env].continues;
        }
        m->reward_scale = update_moments(moments, moments + 1, moments + 2, offsets, squares);
    }
    BARRIER();
#endif
}

INLINE float clip_symmetric(float x, float limit) { return x < -limit ? -limit : x > limit ? limit : x; }

// Normalises element `i` of an observation.
INLINE float normalise_observation(const global Memory *m, int i, float raw) {
    if (!NORMALISES_OBSERVATIONS) return raw;
    return clip_symmetric((raw - m->shift[i]) * m->scale[i], m->settings.clip_obs);
}

INLINE float normalise_reward(const global Memory *m, float raw) {
    return NORMALISES_REWARDS ? clip_symmetric(raw * m->reward_scale, m->settings.clip_reward) : raw;
}
