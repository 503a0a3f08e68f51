// Gymnasium's CartPole (Barto, Sutton and Anderson, 1983). state [4] is the cart's position and velocity, and the
// pole's angle and angular velocity.

#define ACTION_LIMIT 0.0f

INLINE void env_reset(ulong key, global float *state) {
    for (int i = 0; i < 4; i++) state[i] = 0.1f * random_uniform(key, i) - 0.05f;
}

INLINE void env_observe(const global float *state, global float *observation) {
    for (int i = 0; i < 4; i++) observation[i] = state[i];
}

INLINE bool env_step(global float *state, float action, global float *reward) {
    const float gravity = 9.8f, pole_mass = 0.1f, total_mass = 1.1f, half_length = 0.5f, dt = 0.02f;
    const float sine = sin(state[2]), cosine = cos(state[2]), theta_dot = state[3];
    const float push =
        ((action > 0.0f ? 10.0f : -10.0f) + pole_mass * half_length * theta_dot * theta_dot * sine) / total_mass;
    const float theta_acc =
        (gravity * sine - cosine * push) / (half_length * (4.0f / 3 - pole_mass * cosine * cosine / total_mass));
    state[0] += dt * state[1];
    state[1] += dt * (push - pole_mass * half_length * theta_acc * cosine / total_mass);
    state[2] += dt * theta_dot;
    state[3] += dt * theta_acc;
    *reward = 1.0f;
    return fabs(state[0]) > 2.4f || fabs(state[2]) > 12 * M_PI_F / 180;
}
