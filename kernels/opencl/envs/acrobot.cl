// Gymnasium's Acrobot, with the dynamics of Sutton and Barto's book. state [4] is two angles and their angular
// velocities. Both links have unit mass, length and inertia, with the centre of mass in the middle.

#define ACTION_LIMIT 0.0f

INLINE void env_reset(ulong key, global float *state) {
    for (int i = 0; i < 4; i++) state[i] = 0.2f * random_uniform(key, i) - 0.1f;
}

INLINE void env_observe(const global float *state, global float *observation) {
    for (int link = 0; link < 2; link++) {
        observation[2 * link] = cos(state[link]);
        observation[2 * link + 1] = sin(state[link]);
        observation[4 + link] = state[2 + link];
    }
}

INLINE float4 derivatives(float4 s, float torque) {
    const float gravity = 9.8f, sine = sin(s.y), cosine = cos(s.y);
    const float inertia = 3.5f + cosine, coupling = 1.25f + 0.5f * cosine;
    const float phi2 = 0.5f * gravity * sin(s.x + s.y);
    const float phi1 = 1.5f * gravity * sin(s.x) + phi2 - sine * s.w * (0.5f * s.w + s.z);
    const float acceleration2 = (torque + coupling / inertia * phi1 - 0.5f * s.z * s.z * sine - phi2)
                      / (1.25f - coupling * coupling / inertia);
    return (float4)(s.z, s.w, -(coupling * acceleration2 + phi1) / inertia, acceleration2);
}

INLINE bool env_step(global float *state, float action, global float *reward) {
    const float dt = 0.2f;
    float4 s = vload4(0, state), slope = 0.0f, change = 0.0f;
    NO_UNROLL for (int stage = 0; stage < 4; stage++) {  // fourth-order Runge-Kutta
        slope = derivatives(s + (stage == 3 ? dt : dt / 2) * slope, action - 1.0f);
        change += (stage == 1 || stage == 2 ? dt / 3 : dt / 6) * slope;
    }
    s += change;
    s.xy -= 2 * M_PI_F * rint(s.xy / (2 * M_PI_F));
    vstore4((float4)(s.xy, clip_symmetric(s.z, 4 * M_PI_F), clip_symmetric(s.w, 9 * M_PI_F)), 0, state);
    const bool above_the_line = -cos(s.x) - cos(s.x + s.y) > 1.0f;
    *reward = above_the_line ? 0.0f : -1.0f;
    return above_the_line;
}
