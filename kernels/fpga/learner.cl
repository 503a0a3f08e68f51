// The inference unit, the training unit and the optimiser. Each has its own queue, and they work at the same time.

// For the samples from `first`, by one agent's snapshot or by a learner's own weights.
UNIT infer(const global Step *restrict steps, const global float16 *restrict weights, global float16 *restrict memory,
           int count, int first, int samples) {
    float16 sums[MOST_INPUTS + 1];
    for (int number = 0; number < count; number++) {
        const Step step = steps[number];
        const int places = step.out.height * step.out.width, end = (first + samples) * places;
        if (step.action == UNPACK) unpack(&step, memory, first, samples);
        if (step.action == SPREAD)
            for (int row = first; row < end; row++)
                PIPELINE for (int v = 0; v < step.out.vectors; v++) memory[ROW(step.after, row) + v] = weights[step.weights + v];
        if (step.action != FORWARD) continue;
        for (int column = 0; column < step.out.vectors; column++) {
            Cursor row = {first, 0, 0};
            for (int top = first * places; top < end; top += MOST_INPUTS) {
                const int height = min(MOST_INPUTS, end - top);
                row = accumulate(&step, FORWARD, weights, memory, sums, column, row, height, 0);
                PIPELINE for (int i = 0; i < height; i++)
                    memory[ROW(step.after, top + i) + column] = output_of(&step, weights, column, sums[i]);
            }
        }
    }
}

// Every pass goes through the one call of `accumulate`, so the chip has one array for them all.
BLOCK void pass(const Step *step, const global float16 *weights, global float16 *memory, int samples) {
    float16 sums[MOST_INPUTS + 1];
    const bool is_copied = step->action == COPIED_GRADIENT, is_gradient = step->action == GRADIENT;
    const Grid grid = step->action == BACKWARD ? step->in : step->out;
    const int rows = samples * grid.height * grid.width, end = is_copied ? 1 : is_gradient ? 16 * taps_of(step) : rows;
    for (int column = 0; column < grid.vectors; column++) {
        Cursor row = {0, 0, 0};
        for (int top = 0; top < end; top += MOST_INPUTS) {
            const int height = min(MOST_INPUTS, end - top);
            if (is_copied) sums[0] = memory[step->after.start + column];
            else row = accumulate(step, step->action, weights, memory, sums, column, row, height, rows);
            PIPELINE for (int i = 0; i < height + is_gradient; i++) {
                float16 sum = sums[i];
                if (is_gradient || is_copied) {
                    SEND(gradient_rows, sum);
                } else if (step->action == FORWARD) {
                    memory[ROW(step->after, top + i) + column] = output_of(step, weights, column, sum);
                } else {
                    const int place = ROW(step->slopes, top + i) + column;
                    sum = activation_backward(step->activation, memory[ROW(step->before, top + i) + column], sum);
                    memory[place] = step->adds ? memory[place] + sum : sum;
                }
            }
        }
    }
}

// The gradient of one phase's loss, sent to the optimiser. `skipped` samples of the batch are on other devices.
UNIT train(const global Step *restrict steps, const global Heads *restrict given, const global float16 *restrict weights,
           global float16 *restrict memory, int count, int samples, ulong seed, ulong counter, int skipped, int feeds_tree) {
    const Heads heads = *given;
    const ulong key = skip_draws(draw_key(seed, STREAM_UPDATE, counter), (ulong)skipped * heads.dimensions);
    const float ent_coef = ent_coef_of(&heads, weights), log_ent_coef = heads.learnt < 0 ? 0.0f : weights[heads.learnt].s0;
    float16 tallies = 0.0f;
    Notes notes;
    for (int number = 0; number < count; number++) {
        const Step step = steps[number];
        switch (step.action) {
        case FORWARD: case BACKWARD: case GRADIENT: case COPIED_GRADIENT: pass(&step, weights, memory, samples); break;
        case UNPACK: unpack(&step, memory, 0, samples); break;
#if SERVES_A3C
        case ACTOR_CRITIC_LOSS: tallies += actor_critic_loss(&heads, weights, memory, samples); break;
#endif
#if SERVES_DQN
        case PICK_ACTIONS: pick_actions(&heads, memory, &notes, samples); break;
        case AIM_AT_Q: aim_at_q(&heads, memory, &notes, samples); break;
        case Q_LOSS: tallies += q_loss(&heads, memory, &notes, samples); break;
#endif
#if SERVES_CRITICS
        case SQUASH: squash(&step, &heads, memory, &notes, key, samples); break;
        case AIM_AT_CRITICS: aim_at_critics(&heads, memory, &notes, ent_coef, samples); break;
        case CRITICS_LOSS: tallies += critics_loss(&heads, memory, &notes, samples); break;
        case JUDGE: tallies += judge(&heads, memory, &notes, ent_coef, log_ent_coef, samples); break;
        case UNSQUASH: unsquash(&heads, memory, key, ent_coef, samples); break;
#endif
        }
#if SERVES_OFF_POLICY
        if (step.action == Q_LOSS || step.action == CRITICS_LOSS)
            PIPELINE for (int sample = 0; sample < samples; sample++) {
                float error = notes.aims[sample];
                ((global float *)memory)[16 * heads.errors + sample] = error;
#if FEEDS_TREE
                if (feeds_tree) SEND(td_errors, error);
#endif
            }
#endif
    }
    memory[heads.tallies] += tallies / samples;
}

enum { RECEIVES = 1, RMS_PROP = 2, ADAM = 4 };
#define ADDER_CYCLES 8  // so many sums take turns, so that a row can come every cycle

// For the rows from `start`: takes their gradient in, clips it by its norm, and steps. The targets then follow the
// first `followed` rows. `kept` has the gradient and both moments, each `size` rows long, and then the norms' sums.
UNIT optimise(global float16 *restrict weights, global float16 *restrict kept, int size, int start, int rows, int duties,
              int phase, float rate, float correction, float epsilon, float most_norm, int followed, float tau) {
    float16 squares[ADDER_CYCLES + 1], total = 0.0f;
    UNROLL for (int i = 0; i <= ADDER_CYCLES; i++) squares[i] = 0.0f;
    PIPELINE for (int row = start; row < start + rows; row++) {
        float16 gradient;
        if (duties & RECEIVES) {
            RECEIVE(gradient_rows, gradient);
            kept[row] = gradient;
        } else {
            gradient = kept[row];
        }
        squares[ADDER_CYCLES] = squares[0] + gradient * gradient;
        UNROLL for (int i = 0; i < ADDER_CYCLES; i++) squares[i] = squares[i + 1];
    }
    UNROLL for (int i = 0; i < ADDER_CYCLES; i++) total += squares[i];

    if (duties & (RMS_PROP | ADAM)) {
        const float norm = sqrt(vector_sum(total)), allowed = most_norm / (norm + 1e-6f), factor = allowed > 1.0f ? 1.0f : allowed;
        const float fading = duties & ADAM ? 0.999f : 0.99f, fresh = duties & ADAM ? 0.001f : 0.01f;
        kept[3 * size] += SLOT(phase, norm);
        PIPELINE for (int row = start; row < start + rows; row++) {
            const float16 gradient = factor * kept[row], second = fading * kept[2 * size + row] + fresh * gradient * gradient;
            const float16 first = duties & ADAM ? kept[size + row] + 0.1f * (gradient - kept[size + row]) : gradient;
            if (duties & ADAM) kept[size + row] = first;
            kept[2 * size + row] = second;
            weights[row] -= rate * first / (sqrt(second) / correction + epsilon);
        }
    }
    PIPELINE for (int row = 0; row < followed; row++)
        weights[size + row] = tau == 1.0f ? weights[row] : weights[size + row] + tau * (weights[row] - weights[size + row]);
}
