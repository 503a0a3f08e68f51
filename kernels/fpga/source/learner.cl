// The inference unit, the training unit and the optimiser. Each has its own queue, and they run at the same time.
//
// A bitstream's manifest lists the kernels by name, and the host sets their arguments by position.

// Runs program [count] on the samples from `first`. `weights` is one A3C agent's snapshot, or the learner's own.
COMPUTE_UNIT infer(const global Instruction *restrict program, const global float16 *restrict weights,
                   global float16 *restrict memory, int count, int first, int samples) {
    float16 sums[MAX_INPUTS + 1];
    for (int number = 0; number < count; number++) {
        const Instruction op = program[number];
        const int positions = op.output_grid.height * op.output_grid.width,
              end = (first + samples) * positions;
        if (op.opcode == UNPACK) unpack(&op, memory, first, samples);
        if (op.opcode == BROADCAST)
            for (int row = first; row < end; row++)
                PIPELINE for (int v = 0; v < op.output_grid.vectors; v++)
                    memory[ROW(op.outputs, row) + v] = weights[op.weights + v];
        if (op.opcode != FORWARD) continue;
        for (int column = 0; column < op.output_grid.vectors; column++) {
            Cursor row = {first, 0, 0};
            for (int top = first * positions; top < end; top += MAX_INPUTS) {
                const int height = min(MAX_INPUTS, end - top);
                row = run_array(&op, FORWARD, weights, memory, sums, column, row, height, 0);
                PIPELINE for (int i = 0; i < height; i++)
                    memory[ROW(op.outputs, top + i) + column] = output_of(&op, weights, column, sums[i]);
            }
        }
    }
}

// Every pass goes through the one call of run_array, so that the chip needs only one array.
INLINE void run_pass(const Instruction *op, const global float16 *weights, global float16 *memory, int samples) {
    float16 sums[MAX_INPUTS + 1];
    const bool is_copied = op->opcode == COPIED_GRADIENT, is_gradient = op->opcode == GRADIENT;
    const FeatureGrid grid = op->opcode == BACKWARD ? op->input_grid : op->output_grid;
    const int rows = samples * grid.height * grid.width,
              end = is_copied ? 1 : is_gradient ? 16 * taps_of(op) : rows;
    for (int column = 0; column < grid.vectors; column++) {
        Cursor row = {0, 0, 0};
        for (int top = 0; top < end; top += MAX_INPUTS) {
            const int height = min(MAX_INPUTS, end - top);
            if (is_copied) sums[0] = memory[op->outputs.start + column];
            else row = run_array(op, op->opcode, weights, memory, sums, column, row, height, rows);
            PIPELINE for (int i = 0; i < height + is_gradient; i++) {
                float16 sum = sums[i];
                if (is_gradient || is_copied) {
                    SEND(gradient_rows, sum);
                } else if (op->opcode == FORWARD) {
                    memory[ROW(op->outputs, top + i) + column] = output_of(op, weights, column, sum);
                } else {
                    const int address = ROW(op->input_grads, top + i) + column;
                    sum = activation_backward(op->activation, memory[ROW(op->inputs, top + i) + column], sum);
                    memory[address] = op->accumulates ? memory[address] + sum : sum;
                }
            }
        }
    }
}

// Runs program [count], which computes one phase's gradient and sends it to the optimiser. The first `skipped` samples
// of the batch are on other devices.
COMPUTE_UNIT train(const global Instruction *restrict program, const global LossArguments *restrict arguments,
                   const global float16 *restrict weights, global float16 *restrict memory, int count, int samples,
                   ulong seed, ulong counter, int skipped, int feeds_tree) {
    const LossArguments args = *arguments;
    const ulong key = skip_random_numbers(random_key(seed, STREAM_UPDATE, counter), (ulong)skipped * args.dimensions);
    const float ent_coef = ent_coef_of(&args, weights),
                log_ent_coef = args.parameter_row < 0 ? 0.0f : weights[args.parameter_row].s0;
    float16 statistics = 0.0f;
    OnChipState state;
    for (int number = 0; number < count; number++) {
        const Instruction op = program[number];
        switch (op.opcode) {
        case FORWARD: case BACKWARD: case GRADIENT: case COPIED_GRADIENT:
            run_pass(&op, weights, memory, samples);
            break;
        case UNPACK: unpack(&op, memory, 0, samples); break;
#if SERVES_A3C
        case ACTOR_CRITIC_LOSS: statistics += actor_critic_loss(&args, weights, memory, samples); break;
#endif
#if SERVES_DQN
        case GREEDY_ACTIONS: greedy_actions(&args, memory, &state, samples); break;
        case Q_TARGETS: q_targets(&args, memory, &state, samples); break;
        case Q_LOSS: statistics += q_loss(&args, memory, &state, samples); break;
#endif
#if SERVES_CRITICS
        case SQUASH: squash(&op, &args, memory, &state, key, samples); break;
        case CRITIC_TARGETS: critic_targets(&args, memory, &state, ent_coef, samples); break;
        case CRITIC_LOSS: statistics += critic_loss(&args, memory, &state, samples); break;
        case ACTOR_LOSS: statistics += actor_loss(&args, memory, &state, ent_coef, log_ent_coef, samples); break;
        case SQUASH_BACKWARD: squash_backward(&args, memory, key, ent_coef, samples); break;
#endif
        }
#if SERVES_OFF_POLICY
        if (op.opcode == Q_LOSS || op.opcode == CRITIC_LOSS)
            PIPELINE for (int sample = 0; sample < samples; sample++) {
                float error = state.targets[sample];
                ((global float *)memory)[16 * args.errors + sample] = error;
#if FEEDS_TREE
                if (feeds_tree) SEND(td_errors, error);
#endif
            }
#endif
    }
    memory[args.statistics] += statistics / samples;
}

enum { RECEIVE_GRADIENT = 1, RMS_PROP = 2, ADAM = 4 };
#define ADDER_CYCLES 8  // this many sums take turns, so that a row can arrive every cycle

// For the `rows` rows from `start`, receives the gradient, clips it by its norm and steps the weights. Then it updates
// the first `target_rows` rows of the target networks.
//   weights  [2][size]: the online networks and their targets
//   state    [3][size]: the gradient and both moments; then one row with each phase's sum of norms
COMPUTE_UNIT optimise(global float16 *restrict weights, global float16 *restrict state, int size, int start, int rows,
                      int flags, int phase, float rate, float correction, float epsilon, float max_norm,
                      int target_rows, float tau) {
    float16 squares[ADDER_CYCLES + 1], total = 0.0f;
    UNROLL for (int i = 0; i <= ADDER_CYCLES; i++) squares[i] = 0.0f;
    PIPELINE for (int row = start; row < start + rows; row++) {
        float16 gradient;
        if (flags & RECEIVE_GRADIENT) {
            RECEIVE(gradient_rows, gradient);
            state[row] = gradient;
        } else {
            gradient = state[row];
        }
        squares[ADDER_CYCLES] = squares[0] + gradient * gradient;
        UNROLL for (int i = 0; i < ADDER_CYCLES; i++) squares[i] = squares[i + 1];
    }
    UNROLL for (int i = 0; i < ADDER_CYCLES; i++) total += squares[i];

    if (flags & (RMS_PROP | ADAM)) {
        const float norm = sqrt(vector_sum(total)),
                    allowed = max_norm / (norm + 1e-6f), factor = allowed > 1.0f ? 1.0f : allowed;
        const float beta2 = flags & ADAM ? 0.999f : 0.99f, one_minus_beta2 = flags & ADAM ? 0.001f : 0.01f;
        state[3 * size] += ONE_HOT(phase, norm);
        PIPELINE for (int row = start; row < start + rows; row++) {
            const float16 gradient = factor * state[row],
                          second = beta2 * state[2 * size + row] + one_minus_beta2 * gradient * gradient;
            const float16 first = flags & ADAM ? state[size + row] + 0.1f * (gradient - state[size + row]) : gradient;
            if (flags & ADAM) state[size + row] = first;
            state[2 * size + row] = second;
            weights[row] -= rate * first / (sqrt(second) / correction + epsilon);
        }
    }
    PIPELINE for (int row = 0; row < target_rows; row++)
        weights[size + row] =
            tau == 1.0f ? weights[row] : weights[size + row] + tau * (weights[row] - weights[size + row]);
}
