// Steps over flat arrays of `count` parameters, padded to whole vectors.

BLOCK float gradient_norm(Team team, const global float *gradient, int count) {
    const global floatv *g = AS_VECTORS(gradient);
    floatv squares[4] = {0.0f, 0.0f, 0.0f, 0.0f};  // four sums, so that no add waits for the last
    SHARE(team, group, (count / VEC + 3) / 4)
        UNROLL for (int i = 0; i < 4; i++)
            if (4 * group + i < count / VEC) squares[i] += g[4 * group + i] * g[4 * group + i];
    return sqrt(team_sum(team, squares[0] + squares[1] + squares[2] + squares[3]));
}

// The factor of torch.nn.utils.clip_grad_norm_.
BLOCK float clip_scale(float norm, float max_norm) {
    const float scale = max_norm / (norm + 1e-6f);
    return scale > 1.0f ? 1.0f : scale;
}

// Dead units' moments decay for ever, and arithmetic on denormals is slow.
BLOCK floatv flush_tiny(floatv x) { return fabs(x) < 1e-30f ? 0.0f : x; }

// torch.optim.Adam with its default betas, on `scale * gradient`. `step` counts from 1.
BLOCK void adam_step(Team team, global float *parameters, global float *first_moment, global float *second_moment,
                     const global float *gradient, int count, float scale, float learning_rate, float epsilon,
                     ulong step) {
    // 1 - beta^step, through expm1: in float32 the plain form loses four digits in the first steps.
    const float first_correction = -expm1(step * -0.10536051565782628f);
    const float second_correction = sqrt(-expm1(step * -0.0010005003335835344f));
    const float rate = learning_rate * second_correction / first_correction;
    const float floor = epsilon * second_correction;
    SHARE(team, i, count / VEC) {
        const floatv g = scale * AS_VECTORS(gradient)[i];
        const floatv m = 0.9f * AS_VECTORS(first_moment)[i] + 0.1f * g;
        const floatv v = 0.999f * AS_VECTORS(second_moment)[i] + 0.001f * g * g;
        AS_VECTORS(parameters)[i] -= rate * m / (sqrt(v) + floor);
        AS_VECTORS(first_moment)[i] = flush_tiny(m);
        AS_VECTORS(second_moment)[i] = flush_tiny(v);
    }
    BARRIER();
}

BLOCK void polyak_update(Team team, global float *target, const global float *online, int count, float tau) {
    SHARE(team, i, count / VEC)
        AS_VECTORS(target)[i] = (1.0f - tau) * AS_VECTORS(target)[i] + tau * AS_VECTORS(online)[i];
    BARRIER();
}
