// What each algorithm computes between its forward and backward passes. Its agent.py has the same losses in torch.

// Where a loss finds its inputs and stores its gradients, and its settings. instructions.py has the same layout.
typedef struct {
    Matrix outputs, output_grads;  // [samples][the actor's outputs]
    Matrix values, value_grads;    // [samples][critics], a vector for each critic
    Matrix actions, masks;         // [samples][action size] and [samples][options]
    Matrix batch_scalars;          // [samples][advantage, return] or [samples][reward, discount, weight]
    Matrix action_grads;           // [samples][dimensions]
    Matrix options;                // [1][choices]: the number of options of each choice
    Matrix parameter_grads;        // [1][dimensions]: the gradient of log_std or log_ent_coef
    int parameter_row;             // the row of the weights with log_std or log_ent_coef, or -1
    int errors, statistics;        // the rows for the TD errors and the statistics
    // The actor's loss uses the first `actor_critics`.
    int choices, dimensions, is_masked, critics, actor_critics, is_gaussian;
    float ent_coef, vf_coef, target_entropy, noise, noise_clip;
} LossArguments;

// What stays on the chip from one instruction of a launch to the next.
typedef struct {
    float targets[MAX_BATCH];  // holds the greedy action, then the TD target, and then the TD error
    float log_probabilities[MAX_BATCH];
} OnChipState;

#define PARAMETER(index) ((const global float *)weights)[16 * args->parameter_row + (index)]
#define ONE_HOT(number, value) ((float16)(VECTOR_INDICES == (number) ? (float16)(value) : 0.0f))
#define MASKED_LOGIT -1e8f

INLINE float ent_coef_of(const LossArguments *args, const global float16 *weights) {
    return args->parameter_row < 0 ? args->ent_coef : exp(PARAMETER(0));
}

// This function and the next return a sample's log probability and entropy, and store the gradient at the actor's
// outputs. `log_p_grad` and `entropy_grad` are the loss's gradients at those two results.
INLINE float2 evaluate_categorical(const LossArguments *args, global float16 *memory, int sample, float log_p_grad,
                                   float entropy_grad) {
    float2 result = 0.0f;
    for (int choice = 0, first = 0; choice < args->choices; choice++) {
        const int options = ELEMENT(args->options, 0, choice), taken = ELEMENT(args->actions, sample, choice);
        float log_p[MAX_OUTPUTS], highest = -INFINITY, total = 0.0f, entropy = 0.0f;
        for (int i = 0; i < options; i++) {
            const bool is_allowed = !args->is_masked || ELEMENT(args->masks, sample, first + i) != 0.0f;
            log_p[i] = is_allowed ? ELEMENT(args->outputs, sample, first + i) : MASKED_LOGIT;
            highest = fmax(highest, log_p[i]);
        }
        for (int i = 0; i < options; i++) total += exp(log_p[i] - highest);
        for (int i = 0; i < options; i++) {
            log_p[i] = log_p[i] - highest - log(total);
            entropy -= exp(log_p[i]) * log_p[i];
        }
        PIPELINE for (int i = 0; i < options; i++) {
            const float probability = exp(log_p[i]);
            ELEMENT(args->output_grads, sample, first + i) =
                log_p_grad * ((i == taken) - probability) - entropy_grad * probability * (log_p[i] + entropy);
        }
        result += (float2)(log_p[taken], entropy);
        first += options;
    }
    return result;
}

INLINE float2 evaluate_gaussian(const LossArguments *args, const global float16 *weights, global float16 *memory,
                                int sample, float log_p_grad, float entropy_grad, float log_std_grads[MAX_OUTPUTS]) {
    float2 result = 0.0f;
    for (int i = 0; i < args->dimensions; i++) {
        const float log_std = PARAMETER(i), std = exp(log_std);
        const float z = (ELEMENT(args->actions, sample, i) - ELEMENT(args->outputs, sample, i)) / std;
        ELEMENT(args->output_grads, sample, i) = log_p_grad * z / std;
        log_std_grads[i] += log_p_grad * (z * z - 1.0f) + entropy_grad;
        result += (float2)(-0.5f * z * z - log_std - HALF_LOG_TWO_PI, 0.5f + HALF_LOG_TWO_PI + log_std);
    }
    return result;
}

// Each loss returns its statistics, summed over the samples. The algorithm's fpga.py names the elements.
INLINE float16 actor_critic_loss(const LossArguments *args, const global float16 *weights, global float16 *memory,
                                 int samples) {
    float log_std_grads[MAX_OUTPUTS], policy = 0.0f, value = 0.0f, entropy = 0.0f, std = 0.0f;
    for (int i = 0; i < args->dimensions; i++) log_std_grads[i] = 0.0f;
    for (int sample = 0; sample < samples; sample++) {
        const float advantage = ELEMENT(args->batch_scalars, sample, 0),
                    value_error = ELEMENT(args->values, sample, 0) - ELEMENT(args->batch_scalars, sample, 1);
        const float log_p_grad = -advantage / samples, entropy_grad = -args->ent_coef / samples;
        const float2 result = args->dimensions
            ? evaluate_gaussian(args, weights, memory, sample, log_p_grad, entropy_grad, log_std_grads)
            : evaluate_categorical(args, memory, sample, log_p_grad, entropy_grad);
        ELEMENT(args->value_grads, sample, 0) = 2.0f * args->vf_coef * value_error / samples;
        policy -= advantage * result.s0, value += value_error * value_error, entropy -= result.s1;
    }
    for (int i = 0; i < args->dimensions; i++) {
        ELEMENT(args->parameter_grads, 0, i) = log_std_grads[i];
        std += exp(PARAMETER(i)) * samples / args->dimensions;
    }
    const float loss = policy + args->ent_coef * entropy + args->vf_coef * value;
    return ONE_HOT(0, loss) + ONE_HOT(1, policy) + ONE_HOT(2, value) + ONE_HOT(3, entropy) + ONE_HOT(4, std);
}

// DQN.

INLINE void greedy_actions(const LossArguments *args, global float16 *memory, OnChipState *state, int samples) {
    const int options = ELEMENT(args->options, 0, 0);
    for (int sample = 0; sample < samples; sample++) {
        float highest = -INFINITY;
        int best = 0;
        for (int i = 0; i < options; i++) {
            const float q = ELEMENT(args->outputs, sample, i);
            if (q > highest && (!args->is_masked || ELEMENT(args->masks, sample, i) != 0.0f)) highest = q, best = i;
        }
        state->targets[sample] = best;
    }
}

INLINE float td_target(const LossArguments *args, global float16 *memory, int sample, float next_value) {
    return ELEMENT(args->batch_scalars, sample, 0) + ELEMENT(args->batch_scalars, sample, 1) * next_value;
}

INLINE void q_targets(const LossArguments *args, global float16 *memory, OnChipState *state, int samples) {
    PIPELINE for (int sample = 0; sample < samples; sample++)
        state->targets[sample] =
            td_target(args, memory, sample, ELEMENT(args->outputs, sample, (int)state->targets[sample]));
}

INLINE float16 q_loss(const LossArguments *args, global float16 *memory, OnChipState *state, int samples) {
    const int vectors = VECTORS((int)ELEMENT(args->options, 0, 0));
    float loss = 0.0f, total = 0.0f;
    for (int sample = 0; sample < samples; sample++) {
        const int taken = ELEMENT(args->actions, sample, 0);
        const float q = ELEMENT(args->outputs, sample, taken), weight = ELEMENT(args->batch_scalars, sample, 2);
        const float error = q - state->targets[sample],
                    grad = weight * clip((float16)error, -1.0f, 1.0f).s0 / samples;
        PIPELINE for (int v = 0; v < vectors; v++)
            memory[ROW(args->output_grads, sample) + v] = ONE_HOT(taken - 16 * v, grad);
        loss += weight * (fabs(error) < 1.0f ? 0.5f * error * error : fabs(error) - 0.5f), total += q;
        state->targets[sample] = error;
    }
    return ONE_HOT(0, loss) + ONE_HOT(1, total);
}

// DDPG, TD3 and SAC.

typedef struct { float normal, log_std, action, derivative; } Squashed;

// Returns the actor's action in one dimension. `derivative` is tanh's, in a form that stays accurate near ±1.
INLINE Squashed sample_squashed(const LossArguments *args, global float16 *memory, ulong key, int sample,
                                int dimension) {
    const float normal = random_normal(key, sample * args->dimensions + dimension);
    const float raw_log_std = args->is_gaussian ? ELEMENT(args->outputs, sample, args->dimensions + dimension) : 0.0f;
    const float log_std = clip((float16)raw_log_std, -20.0f, 2.0f).s0;
    const float sum = ELEMENT(args->outputs, sample, dimension) + (args->is_gaussian ? exp(log_std) * normal : 0.0f);
    const float decay = exp(-2.0f * fabs(sum));
    return (Squashed){normal, log_std, tanh(sum), 4.0f * decay / ((1.0f + decay) * (1.0f + decay))};
}

// Writes the actions into the critics' inputs. Here `accumulates` asks for TD3's target policy noise.
INLINE void squash(const Instruction *op, const LossArguments *args, global float16 *memory, OnChipState *state,
                   ulong key, int samples) {
    for (int sample = 0; sample < samples; sample++) {
        float log_probability = 0.0f;
        for (int i = 0; i < args->dimensions; i++) {
            const Squashed sampled = sample_squashed(args, memory, key, sample, i);
            const float noise =
                op->accumulates ? clamp(args->noise * sampled.normal, -args->noise_clip, args->noise_clip) : 0.0f;
            ELEMENT(op->outputs, sample, i) = clip((float16)(sampled.action + noise), -1.0f, 1.0f).s0;
            log_probability += -0.5f * sampled.normal * sampled.normal - sampled.log_std - HALF_LOG_TWO_PI
                             - log(sampled.derivative + 1e-6f);
        }
        state->log_probabilities[sample] = args->is_gaussian ? log_probability : 0.0f;
    }
}

INLINE int min_critic(const LossArguments *args, global float16 *memory, int sample, int critics) {
    int lowest = 0;
    for (int i = 1; i < critics; i++)
        if (ELEMENT(args->values, sample, 16 * i) < ELEMENT(args->values, sample, 16 * lowest)) lowest = i;
    return lowest;
}

INLINE void critic_targets(const LossArguments *args, global float16 *memory, OnChipState *state, float ent_coef,
                           int samples) {
    for (int sample = 0; sample < samples; sample++) {
        const float q = ELEMENT(args->values, sample, 16 * min_critic(args, memory, sample, args->critics));
        state->targets[sample] = td_target(args, memory, sample, q - ent_coef * state->log_probabilities[sample]);
    }
}

INLINE float16 critic_loss(const LossArguments *args, global float16 *memory, OnChipState *state, int samples) {
    float loss = 0.0f, total = 0.0f;
    for (int sample = 0; sample < samples; sample++) {
        const float weight = (args->is_gaussian ? 0.5f : 1.0f) * ELEMENT(args->batch_scalars, sample, 2);
        float absolute_errors = 0.0f;
        for (int i = 0; i < args->critics; i++) {
            const float q = ELEMENT(args->values, sample, 16 * i), error = q - state->targets[sample];
            ELEMENT(args->value_grads, sample, 16 * i) = 2.0f * weight * error / samples;
            loss += weight * error * error, total += q, absolute_errors += fabs(error);
        }
        state->targets[sample] = absolute_errors / args->critics;
    }
    return ONE_HOT(0, loss) + ONE_HOT(1, total / args->critics);
}

INLINE float16 actor_loss(const LossArguments *args, global float16 *memory, const OnChipState *state, float ent_coef,
                          float log_ent_coef, int samples) {
    float loss = 0.0f, entropy = 0.0f;
    for (int sample = 0; sample < samples; sample++) {
        const int lowest = min_critic(args, memory, sample, args->actor_critics);
        PIPELINE for (int i = 0; i < args->actor_critics; i++)
            ELEMENT(args->value_grads, sample, 16 * i) = i == lowest ? -1.0f / samples : 0.0f;
        loss += ent_coef * state->log_probabilities[sample] - ELEMENT(args->values, sample, 16 * lowest);
        entropy -= state->log_probabilities[sample];
    }
    const float excess = entropy - samples * args->target_entropy;
    ELEMENT(args->parameter_grads, 0, 0) = excess / samples;
    return ONE_HOT(2, loss) + ONE_HOT(3, samples * ent_coef) + ONE_HOT(4, entropy) + ONE_HOT(5, log_ent_coef * excess);
}

INLINE void squash_backward(const LossArguments *args, global float16 *memory, ulong key, float ent_coef, int samples) {
    const float log_p_grad = ent_coef / samples;
    for (int sample = 0; sample < samples; sample++)
        PIPELINE for (int i = 0; i < args->dimensions; i++) {
            const Squashed sampled = sample_squashed(args, memory, key, sample, i);
            const float grad = sampled.derivative
                * (ELEMENT(args->action_grads, sample, i)
                   + 2.0f * log_p_grad * sampled.action / (sampled.derivative + 1e-6f));
            ELEMENT(args->output_grads, sample, i) = grad;
            if (args->is_gaussian) {
                const bool is_clipped = sampled.log_std != ELEMENT(args->outputs, sample, args->dimensions + i);
                ELEMENT(args->output_grads, sample, args->dimensions + i) =
                    is_clipped ? 0.0f : grad * exp(sampled.log_std) * sampled.normal - log_p_grad;
            }
        }
}
