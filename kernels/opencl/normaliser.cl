// Running statistics that scale observations and rewards, as in normaliser.py.

#if NORMALISES_OBSERVATIONS || NORMALISES_REWARDS
// Takes in ENVS samples, by the sum of their offsets from the mean and of those squared. Returns the new scale.
BLOCK float absorb_samples(global wide *count, global wide *mean, global wide *variance, wide offsets, wide squares) {
    const wide total = *count + ENVS, shift = offsets / total;
    *variance = (*variance * *count + squares) / total - shift * shift;
    *mean += shift;
    *count = total;
    return 1 / sqrt(*variance + 1e-8);
}
#endif

// observations [ENVS][OBSERVATION_SIZE]
BLOCK void watch_observations(Team team, global Memory *m, const global float *observations) {
#if NORMALISES_OBSERVATIONS
    SHARE(team, i, FEATURES) {
        global wide *count = &m->observation_moments[0][i], *mean = count + FEATURES;
        wide offsets = 0, squares = 0;
        for (int env = 0; env < ENVS; env++) {
            const wide offset = observations[env * OBSERVATION_SIZE + i] - *mean;
            offsets += offset, squares += offset * offset;
        }
        m->scale[i] = absorb_samples(count, mean, mean + FEATURES, offsets, squares);
        m->shift[i] = *mean;
    }
    BARRIER();
#endif
}

// rows [ENVS][ROW_SIZE]
BLOCK void watch_rewards(Team team, global Memory *m, const global float *rows) {
#if NORMALISES_REWARDS
    if (team.lane == 0) {
        global wide *moments = m->return_moments;
        wide offsets = 0, squares = 0;
        for (int env = 0; env < ENVS; env++) {
            const wide running = m->running_returns[env] * m->settings.gamma + rows[env * ROW_SIZE + ROW_REWARD];
            offsets += running - moments[1], squares += (running - moments[1]) * (running - moments[1]);
            m->running_returns[env] = running * rows[env * ROW_SIZE + ROW_CONTINUES];
        }
        m->reward_scale = absorb_samples(moments, moments + 1, moments + 2, offsets, squares);
    }
    BARRIER();
#endif
}

BLOCK float within(float x, float limit) { return x < -limit ? -limit : x > limit ? limit : x; }

// Element `i` of an observation.
BLOCK float normal_observation(const global Memory *m, int i, float raw) {
    if (!NORMALISES_OBSERVATIONS || i >= FEATURES) return raw;
    return within((raw - m->shift[i]) * m->scale[i], m->settings.clip_obs);
}

BLOCK float normal_reward(const global Memory *m, float raw) {
    return NORMALISES_REWARDS ? within(raw * m->reward_scale, m->settings.clip_reward) : raw;
}
