// Each algorithm's step between its forward and backward passes. pytorch/ has the same losses.

// steps.py has the same layout.
typedef struct {
    Matrix outputs, output_slopes;  // the actor's
    Matrix values, value_slopes;    // a vector for each critic
    Matrix actions, masks;
    Matrix given;                   // advantage and return, or reward, discount and weight
    Matrix action_slopes;
    Matrix options;                 // of each choice
    Matrix learnt_slopes;
    int learnt;                     // where the weights have the log deviations, or log ent_coef. Or -1
    int errors, tallies;
    int choices, dimensions, is_masked, critics, judges, is_gaussian;
    float ent_coef, vf_coef, target_entropy, noise, noise_clip;
} Heads;

// What stays on the chip from one step of a launch to the next.
typedef struct {
    float aims[MOST_BATCH];  // an action's number, then its TD target, and then the error
    float log_probabilities[MOST_BATCH];
} Notes;

#define LEARNT(place) ((const global float *)weights)[16 * heads->learnt + (place)]
#define SLOT(number, value) ((float16)(PLACES == (number) ? (float16)(value) : 0.0f))
#define FORBIDDEN -1e8f

BLOCK float ent_coef_of(const Heads *heads, const global float16 *weights) {
    return heads->learnt < 0 ? heads->ent_coef : exp(LEARNT(0));
}

// These two return the log probability and the entropy. `pull` and `push` are the loss's slopes at those.
BLOCK float2 judge_choices(const Heads *heads, global float16 *memory, int sample, float pull, float push) {
    float2 judged = 0.0f;
    for (int choice = 0, first = 0; choice < heads->choices; choice++) {
        const int options = CELL(heads->options, 0, choice), taken = CELL(heads->actions, sample, choice);
        float logs[MOST_OUTPUTS], highest = -INFINITY, total = 0.0f, entropy = 0.0f;
        for (int i = 0; i < options; i++) {
            const bool is_allowed = !heads->is_masked || CELL(heads->masks, sample, first + i) != 0.0f;
            logs[i] = is_allowed ? CELL(heads->outputs, sample, first + i) : FORBIDDEN;
            highest = fmax(highest, logs[i]);
        }
        for (int i = 0; i < options; i++) total += exp(logs[i] - highest);
        for (int i = 0; i < options; i++) {
            logs[i] = logs[i] - highest - log(total);
            entropy -= exp(logs[i]) * logs[i];
        }
        PIPELINE for (int i = 0; i < options; i++) {
            const float chance = exp(logs[i]);
            CELL(heads->output_slopes, sample, first + i) = pull * ((i == taken) - chance) - push * chance * (logs[i] + entropy);
        }
        judged += (float2)(logs[taken], entropy);
        first += options;
    }
    return judged;
}

BLOCK float2 judge_box(const Heads *heads, const global float16 *weights, global float16 *memory, int sample,
                       float pull, float push, float deviation_slopes[MOST_OUTPUTS]) {
    float2 judged = 0.0f;
    for (int i = 0; i < heads->dimensions; i++) {
        const float log_std = LEARNT(i), deviation = exp(log_std);
        const float distance = (CELL(heads->actions, sample, i) - CELL(heads->outputs, sample, i)) / deviation;
        CELL(heads->output_slopes, sample, i) = pull * distance / deviation;
        deviation_slopes[i] += pull * (distance * distance - 1.0f) + push;
        judged += (float2)(-0.5f * distance * distance - log_std - HALF_LOG_TWO_PI, 0.5f + HALF_LOG_TWO_PI + log_std);
    }
    return judged;
}

// Each loss returns its statistics summed over the samples, in the slots that steps.py names.
BLOCK float16 actor_critic_loss(const Heads *heads, const global float16 *weights, global float16 *memory, int samples) {
    float deviation_slopes[MOST_OUTPUTS], policy = 0.0f, value = 0.0f, entropy = 0.0f, deviation = 0.0f;
    for (int i = 0; i < heads->dimensions; i++) deviation_slopes[i] = 0.0f;
    for (int sample = 0; sample < samples; sample++) {
        const float advantage = CELL(heads->given, sample, 0), miss = CELL(heads->values, sample, 0) - CELL(heads->given, sample, 1);
        const float pull = -advantage / samples, push = -heads->ent_coef / samples;
        const float2 judged = heads->dimensions ? judge_box(heads, weights, memory, sample, pull, push, deviation_slopes)
                                                : judge_choices(heads, memory, sample, pull, push);
        CELL(heads->value_slopes, sample, 0) = 2.0f * heads->vf_coef * miss / samples;
        policy -= advantage * judged.s0, value += miss * miss, entropy -= judged.s1;
    }
    for (int i = 0; i < heads->dimensions; i++) {
        CELL(heads->learnt_slopes, 0, i) = deviation_slopes[i];
        deviation += exp(LEARNT(i)) * samples / heads->dimensions;
    }
    const float loss = policy + heads->ent_coef * entropy + heads->vf_coef * value;
    return SLOT(0, loss) + SLOT(1, policy) + SLOT(2, value) + SLOT(3, entropy) + SLOT(4, deviation);
}

// DQN.

BLOCK void pick_actions(const Heads *heads, global float16 *memory, Notes *notes, int samples) {
    const int options = CELL(heads->options, 0, 0);
    for (int sample = 0; sample < samples; sample++) {
        float highest = -INFINITY;
        int best = 0;
        for (int i = 0; i < options; i++) {
            const float q = CELL(heads->outputs, sample, i);
            if (q > highest && (!heads->is_masked || CELL(heads->masks, sample, i) != 0.0f)) highest = q, best = i;
        }
        notes->aims[sample] = best;
    }
}

BLOCK float aim(const Heads *heads, global float16 *memory, int sample, float next_value) {
    return CELL(heads->given, sample, 0) + CELL(heads->given, sample, 1) * next_value;
}

BLOCK void aim_at_q(const Heads *heads, global float16 *memory, Notes *notes, int samples) {
    PIPELINE for (int sample = 0; sample < samples; sample++)
        notes->aims[sample] = aim(heads, memory, sample, CELL(heads->outputs, sample, (int)notes->aims[sample]));
}

BLOCK float16 q_loss(const Heads *heads, global float16 *memory, Notes *notes, int samples) {
    const int vectors = VECTORS((int)CELL(heads->options, 0, 0));
    float loss = 0.0f, total = 0.0f;
    for (int sample = 0; sample < samples; sample++) {
        const int taken = CELL(heads->actions, sample, 0);
        const float q = CELL(heads->outputs, sample, taken), weight = CELL(heads->given, sample, 2);
        const float error = q - notes->aims[sample], slope = weight * clip((float16)error, -1.0f, 1.0f).s0 / samples;
        PIPELINE for (int v = 0; v < vectors; v++) memory[ROW(heads->output_slopes, sample) + v] = SLOT(taken - 16 * v, slope);
        loss += weight * (fabs(error) < 1.0f ? 0.5f * error * error : fabs(error) - 0.5f), total += q;
        notes->aims[sample] = error;
    }
    return SLOT(0, loss) + SLOT(1, total);
}

// DDPG, TD3 and SAC.

typedef struct { float normal, log_std, action, slope; } Squashed;

// The actor's action in one dimension. `slope` is that of tanh, with its digits kept.
BLOCK Squashed squashed(const Heads *heads, global float16 *memory, ulong key, int sample, int dimension) {
    const float normal = draw_normal(key, sample * heads->dimensions + dimension);
    const float asked = heads->is_gaussian ? CELL(heads->outputs, sample, heads->dimensions + dimension) : 0.0f;
    const float log_std = clip((float16)asked, -20.0f, 2.0f).s0;
    const float sum = CELL(heads->outputs, sample, dimension) + (heads->is_gaussian ? exp(log_std) * normal : 0.0f);
    const float fall = exp(-2.0f * fabs(sum));
    return (Squashed){normal, log_std, tanh(sum), 4.0f * fall / ((1.0f + fall) * (1.0f + fall))};
}

// Writes the actions into the critics' inputs. `adds` asks for TD3's noise on them.
BLOCK void squash(const Step *step, const Heads *heads, global float16 *memory, Notes *notes, ulong key, int samples) {
    for (int sample = 0; sample < samples; sample++) {
        float log_probability = 0.0f;
        for (int i = 0; i < heads->dimensions; i++) {
            const Squashed it = squashed(heads, memory, key, sample, i);
            const float noise = step->adds ? clamp(heads->noise * it.normal, -heads->noise_clip, heads->noise_clip) : 0.0f;
            CELL(step->after, sample, i) = clip((float16)(it.action + noise), -1.0f, 1.0f).s0;
            log_probability += -0.5f * it.normal * it.normal - it.log_std - HALF_LOG_TWO_PI - log(it.slope + 1e-6f);
        }
        notes->log_probabilities[sample] = heads->is_gaussian ? log_probability : 0.0f;
    }
}

BLOCK int lowest_critic(const Heads *heads, global float16 *memory, int sample, int critics) {
    int lowest = 0;
    for (int i = 1; i < critics; i++)
        if (CELL(heads->values, sample, 16 * i) < CELL(heads->values, sample, 16 * lowest)) lowest = i;
    return lowest;
}

BLOCK void aim_at_critics(const Heads *heads, global float16 *memory, Notes *notes, float ent_coef, int samples) {
    for (int sample = 0; sample < samples; sample++) {
        const float q = CELL(heads->values, sample, 16 * lowest_critic(heads, memory, sample, heads->critics));
        notes->aims[sample] = aim(heads, memory, sample, q - ent_coef * notes->log_probabilities[sample]);
    }
}

BLOCK float16 critics_loss(const Heads *heads, global float16 *memory, Notes *notes, int samples) {
    float loss = 0.0f, total = 0.0f;
    for (int sample = 0; sample < samples; sample++) {
        const float weight = (heads->is_gaussian ? 0.5f : 1.0f) * CELL(heads->given, sample, 2);
        float missed = 0.0f;
        for (int i = 0; i < heads->critics; i++) {
            const float q = CELL(heads->values, sample, 16 * i), error = q - notes->aims[sample];
            CELL(heads->value_slopes, sample, 16 * i) = 2.0f * weight * error / samples;
            loss += weight * error * error, total += q, missed += fabs(error);
        }
        notes->aims[sample] = missed / heads->critics;
    }
    return SLOT(0, loss) + SLOT(1, total / heads->critics);
}

BLOCK float16 judge(const Heads *heads, global float16 *memory, const Notes *notes, float ent_coef, float log_ent_coef,
                    int samples) {
    float loss = 0.0f, entropy = 0.0f;
    for (int sample = 0; sample < samples; sample++) {
        const int lowest = lowest_critic(heads, memory, sample, heads->judges);
        PIPELINE for (int i = 0; i < heads->judges; i++)
            CELL(heads->value_slopes, sample, 16 * i) = i == lowest ? -1.0f / samples : 0.0f;
        loss += ent_coef * notes->log_probabilities[sample] - CELL(heads->values, sample, 16 * lowest);
        entropy -= notes->log_probabilities[sample];
    }
    const float excess = entropy - samples * heads->target_entropy;
    CELL(heads->learnt_slopes, 0, 0) = excess / samples;
    return SLOT(2, loss) + SLOT(3, samples * ent_coef) + SLOT(4, entropy) + SLOT(5, log_ent_coef * excess);
}

BLOCK void unsquash(const Heads *heads, global float16 *memory, ulong key, float ent_coef, int samples) {
    const float push = ent_coef / samples;
    for (int sample = 0; sample < samples; sample++)
        PIPELINE for (int i = 0; i < heads->dimensions; i++) {
            const Squashed it = squashed(heads, memory, key, sample, i);
            const float slope = it.slope * (CELL(heads->action_slopes, sample, i) + 2.0f * push * it.action / (it.slope + 1e-6f));
            CELL(heads->output_slopes, sample, i) = slope;
            if (heads->is_gaussian) {
                const bool is_clipped = it.log_std != CELL(heads->outputs, sample, heads->dimensions + i);
                CELL(heads->output_slopes, sample, heads->dimensions + i) = is_clipped ? 0.0f : slope * exp(it.log_std) * it.normal - push;
            }
        }
}
