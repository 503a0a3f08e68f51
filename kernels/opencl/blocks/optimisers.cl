// Gradient clipping, optimisers and target updates. Every array is [PARAMETERS], and each call works on a span of it.

INLINE float sum_of_squares(WorkGroup group, const global float *gradient, Span span) {
    const global floatv *g = AS_VECTORS(gradient) + span.first;
    const int count = span.end - span.first;
    floatv squares[4] = {0.0f, 0.0f, 0.0f, 0.0f};  // four sums, so that no addition waits for the one before
    PARALLEL_FOR(group, quad, (count + 3) / 4)
        UNROLL for (int i = 0; i < 4; i++)
            if (4 * quad + i < count) squares[i] += g[4 * quad + i] * g[4 * quad + i];
    return group_sum(group, squares[0] + squares[1] + squares[2] + squares[3]);
}

// Returns the factor that torch.nn.utils.clip_grad_norm_ applies.
INLINE float clip_scale(float norm, float max_norm) {
    const float scale = max_norm / (norm + 1e-6f);
    return scale > 1.0f ? 1.0f : scale;
}

// The moments of dead units decay for ever, and arithmetic on denormals is slow.
INLINE floatv flush_tiny(floatv x) { return fabs(x) < 1e-30f ? 0.0f : x; }

// torch.optim.Adam with its default betas, on `scale * gradient`. `step` counts from 1.
INLINE void adam_step(WorkGroup group, global float *parameters, global float *first_moment,
                      global float *second_moment, const global float *gradient, Span span, float scale,
                      float learning_rate, float epsilon, ulong step) {
    // The bias corrections 1 - beta^step go through e^x - 1. In float32 the plain form loses four digits in the first
    // steps.
    const floatv log_betas = VECTOR_INDICES == 0 ? (floatv)-0.10536051565782628f : (floatv)-0.0010005003335835344f;
    const floatv corrections = -exp_minus(clip((float)step * log_betas, -80.0f, 0.0f), 1.0f);
    const float second_correction = sqrt(corrections.s1);
    const float rate = learning_rate * second_correction / corrections.s0, scaled_epsilon = epsilon * second_correction;
    PARALLEL_FOR_SPAN(group, i, span) {
        const floatv g = scale * AS_VECTORS(gradient)[i];
        const floatv m = 0.9f * AS_VECTORS(first_moment)[i] + 0.1f * g;
        const floatv v = 0.999f * AS_VECTORS(second_moment)[i] + 0.001f * g * g;
        AS_VECTORS(parameters)[i] -= rate * m / (sqrt(v) + scaled_epsilon);
        AS_VECTORS(first_moment)[i] = flush_tiny(m);
        AS_VECTORS(second_moment)[i] = flush_tiny(v);
    }
    BARRIER();
}

// torch.optim.RMSprop with alpha 0.99.
INLINE void rms_prop_step(WorkGroup group, global float *parameters, global float *second_moment,
                          const global float *gradient, Span span, float scale, float learning_rate, float epsilon) {
    PARALLEL_FOR_SPAN(group, i, span) {
        const floatv g = scale * AS_VECTORS(gradient)[i];
        const floatv v = 0.99f * AS_VECTORS(second_moment)[i] + 0.01f * g * g;
        AS_VECTORS(parameters)[i] -= learning_rate * g / (sqrt(v) + epsilon);
        AS_VECTORS(second_moment)[i] = flush_tiny(v);
    }
    BARRIER();
}

INLINE void polyak_update(WorkGroup group, global float *target, const global float *online, Span span, float tau) {
    PARALLEL_FOR_SPAN(group, i, span)
        AS_VECTORS(target)[i] = (1.0f - tau) * AS_VECTORS(target)[i] + tau * AS_VECTORS(online)[i];
    BARRIER();
}
