// Gymnasium's MountainCar (Moore, 1990), with three discrete actions or a continuous one. state [2] is position and
// velocity.

#define ACTION_LIMIT 1.0f

INLINE void env_reset(ulong key, global float *state) {
    state[0] = 0.2f * random_uniform(key, 0) - 0.6f;
    state[1] = 0.0f;
}

INLINE void env_observe(const global float *state, global float *observation) {
    observation[0] = state[0];
    observation[1] = state[1];
}

INLINE bool env_step(global float *state, float action, global float *reward) {
    const float push = OPTIONS ? 0.001f * (action - 1.0f) : 0.0015f * action;
    const float velocity = clip_symmetric(state[1] + push - 0.0025f * cos(3.0f * state[0]), 0.07f);
    state[0] = clamp(state[0] + velocity, -1.2f, 0.6f);
    state[1] = state[0] == -1.2f && velocity < 0.0f ? 0.0f : velocity;
    const bool arrived = state[0] >= (OPTIONS ? 0.5f : 0.45f) && state[1] >= 0.0f;
    *reward = OPTIONS ? -1.0f : 100.0f * arrived - 0.1f * action * action;
    return arrived;
}
