// Gymnasium's Pendulum. state [2] is the angle from upright, wrapped to [-π, π], and the angular velocity.

#define ACTION_LIMIT 2.0f

INLINE void env_reset(ulong key, global float *state) {
    state[0] = M_PI_F * (2.0f * random_uniform(key, 0) - 1.0f);
    state[1] = 2.0f * random_uniform(key, 1) - 1.0f;
}

INLINE void env_observe(const global float *state, global float *observation) {
    observation[0] = cos(state[0]);
    observation[1] = sin(state[0]);
    observation[2] = state[1];
}

INLINE bool env_step(global float *state, float torque, global float *reward) {
    const float dt = 0.05f, theta = state[0], theta_dot = state[1];
    *reward = -(theta * theta + 0.1f * theta_dot * theta_dot + 0.001f * torque * torque);
    state[1] = clip_symmetric(theta_dot + dt * (15.0f * sin(theta) + 3.0f * torque), 8.0f);
    state[0] = theta + dt * state[1];
    state[0] -= 2 * M_PI_F * rint(state[0] / (2 * M_PI_F));
    return false;
}
