// Gymnasium's Pendulum. The state is the angle from upright, kept within a half turn, and the spin.

#define ACTION_LIMIT 2.0f

BLOCK void env_reset(ulong key, global float *state) {
    state[0] = M_PI_F * (2.0f * draw_uniform(key, 0) - 1.0f);
    state[1] = 2.0f * draw_uniform(key, 1) - 1.0f;
}

BLOCK void env_observe(const global float *state, global float *observation) {
    observation[0] = cos(state[0]), observation[1] = sin(state[0]), observation[2] = state[1];
}

BLOCK bool env_step(global float *state, float torque, global float *reward) {
    const float tick = 0.05f, angle = state[0], spin = state[1];
    *reward = -(angle * angle + 0.1f * spin * spin + 0.001f * torque * torque);
    state[1] = within(spin + tick * (15.0f * sin(angle) + 3.0f * torque), 8.0f);
    state[0] = angle + tick * state[1];
    state[0] -= 2 * M_PI_F * rint(state[0] / (2 * M_PI_F));
    return false;
}
