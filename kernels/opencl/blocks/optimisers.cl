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

enum { OPTIMISER_ADAM, OPTIMISER_RMS_PROP, OPTIMISER_RMS_PROP_TF_LIKE, OPTIMISER_SGD };

// `OptimiserConfig.kernel_values` fills this in. All of it is read at run time, so changing it compiles nothing.
typedef struct {
    float kind;
    float first_decay, first_weight;    // first_moment = first_decay * first_moment + first_weight * gradient
    float second_decay, second_weight;  // the same for second_moment, with the gradient's square
    float log_first_decay, log_second_decay;
    float epsilon;
    float weight_decay, decoupled_weight_decay;  // an L2 penalty, and AdamW's form
    float nesterov, centered;                    // 0 or 1
    float rate_multiplier;                       // of the learning rate, which all phases share
} Optimiser;

// torch.optim.Adam and AdamW.
INLINE void adam_step(WorkGroup group, Optimiser o, global floatv *parameters, global floatv *first_moment,
                      global floatv *second_moment, const global floatv *gradient, Span span, float scale,
                      float learning_rate, ulong step) {
    // The bias corrections 1 - beta^step go through e^x - 1. In float32 the plain form loses four digits in the first
    // steps.
    const floatv log_betas = VECTOR_INDICES == 0 ? (floatv)o.log_first_decay : (floatv)o.log_second_decay;
    const floatv corrections = -exp_minus(clip((float)step * log_betas, -80.0f, 0.0f), 1.0f);
    const float second_correction = sqrt(corrections.s1);
    const float rate = learning_rate * second_correction / corrections.s0, epsilon = o.epsilon * second_correction;
    const float shrink = 1.0f - learning_rate * o.decoupled_weight_decay;
    const bool decays = o.weight_decay != 0.0f || o.decoupled_weight_decay != 0.0f;
    PARALLEL_FOR_SPAN(group, i, span) {
        floatv g = scale * gradient[i];
        if (decays) {
            g += o.weight_decay * parameters[i];
            parameters[i] *= shrink;
        }
        const floatv m = o.first_decay * first_moment[i] + o.first_weight * g;
        const floatv v = o.second_decay * second_moment[i] + o.second_weight * g * g;
        parameters[i] -= rate * m / (sqrt(v) + epsilon);
        first_moment[i] = flush_tiny(m);
        second_moment[i] = flush_tiny(v);
    }
}

// torch.optim.RMSprop, and Stable-Baselines3's RMSpropTFLike. The first moment is the gradient's mean if the optimiser
// is centered, or else its momentum.
INLINE void rms_prop_step(WorkGroup group, Optimiser o, global floatv *parameters, global floatv *first_moment,
                          global floatv *second_moment, const global floatv *gradient, Span span, float scale,
                          float learning_rate, ulong step) {
    const bool is_tf_like = o.kind == OPTIMISER_RMS_PROP_TF_LIKE;
    const float initial_square = is_tf_like && step == 1 ? 1.0f : 0.0f;
    const float inner_epsilon = is_tf_like ? o.epsilon : 0.0f, outer_epsilon = is_tf_like ? 0.0f : o.epsilon;
    PARALLEL_FOR_SPAN(group, i, span) {
        const floatv p = parameters[i], g = scale * gradient[i] + o.weight_decay * p;
        floatv v = o.second_decay * (second_moment[i] + initial_square) + o.second_weight * g * g;
        second_moment[i] = flush_tiny(v);
        if (o.centered != 0.0f) {
            const floatv mean = o.second_decay * first_moment[i] + o.second_weight * g;
            first_moment[i] = flush_tiny(mean);
            v -= mean * mean;
            v = v < 0.0f ? 0.0f : v;  // by rounding, or because a tiny second moment was flushed
        }
        const floatv divisor = sqrt(v + inner_epsilon) + outer_epsilon;
        if (o.first_decay != 0.0f) {
            const floatv velocity = o.first_decay * first_moment[i] + g / divisor;
            first_moment[i] = flush_tiny(velocity);
            parameters[i] = p - learning_rate * velocity;
        } else {
            parameters[i] = p - learning_rate * g / divisor;
        }
    }
}

// torch.optim.SGD. The first moment is its momentum, which starts as the first gradient without any dampening.
INLINE void sgd_step(WorkGroup group, Optimiser o, global floatv *parameters, global floatv *first_moment,
                     const global floatv *gradient, Span span, float scale, float learning_rate, ulong step) {
    const float weight = step == 1 ? 1.0f : o.first_weight;
    PARALLEL_FOR_SPAN(group, i, span) {
        floatv g = scale * gradient[i] + o.weight_decay * parameters[i];
        if (o.first_decay != 0.0f) {
            const floatv velocity = o.first_decay * first_moment[i] + weight * g;
            first_moment[i] = flush_tiny(velocity);
            g = o.nesterov != 0.0f ? g + o.first_decay * velocity : velocity;
        }
        parameters[i] -= learning_rate * g;
    }
}

// Takes one step on `scale * gradient`. `step` counts from 1, and both moments are zero before the first. A parameter
// that is zero stays zero while its gradient is, as padding must.
INLINE void apply_optimiser(WorkGroup group, Optimiser optimiser, global float *parameters, global float *first_moment,
                            global float *second_moment, const global float *gradient, Span span, float scale,
                            float learning_rate, ulong step) {
    global floatv *p = AS_VECTORS(parameters), *m = AS_VECTORS(first_moment), *v = AS_VECTORS(second_moment);
    const global floatv *g = AS_VECTORS(gradient);
    learning_rate *= optimiser.rate_multiplier;
    if (optimiser.kind == OPTIMISER_ADAM) adam_step(group, optimiser, p, m, v, g, span, scale, learning_rate, step);
    else if (optimiser.kind == OPTIMISER_SGD) sgd_step(group, optimiser, p, m, g, span, scale, learning_rate, step);
    else rms_prop_step(group, optimiser, p, m, v, g, span, scale, learning_rate, step);
    BARRIER();
}

// The caller adds the barrier, so that the update may be conditional.
INLINE void polyak_update(WorkGroup group, global float *target, const global float *online, Span span, float tau) {
    PARALLEL_FOR_SPAN(group, i, span)
        AS_VECTORS(target)[i] = (1.0f - tau) * AS_VECTORS(target)[i] + tau * AS_VECTORS(online)[i];
}
