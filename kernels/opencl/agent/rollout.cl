// An on-policy agent's rollout buffer, as in kernels/replay/rollout.py. It stores transitions
// [ROLLOUT][TRANSITION_SIZE], normalised with the statistics of the step at which they were inserted.

#define MINIBATCHES ((ROLLOUT + BATCH - 1) / BATCH)

typedef struct {
    float advantages[ROLLOUT], returns[ROLLOUT], values[ROLLOUT], log_probabilities[ROLLOUT];
    uint order[ROLLOUT];  // the slots that need a bootstrap value, and later the shuffled slots
    uint shuffled;        // one more than the epoch that `order` was shuffled for
    uint bootstraps;      // how many slots need a bootstrap value
} Estimates;
typedef global Estimates *ReplayIndex;

// `new_transitions` is [ENVS][TRANSITION_SIZE].
INLINE void insert(WorkGroup group, global Memory *m, global float *transitions, ReplayIndex estimates,
                   Counters counters, const global float *new_transitions) {
    PARALLEL_FOR(group, env, ENVS) {
        const global float *from = new_transitions + env * TRANSITION_SIZE;
        global float *to = transitions + (counters.position + env) * TRANSITION_SIZE;
        for (int i = 0; i < NEXT_OFFSET; i++) to[i] = normalise_observation(m, i, from[i]);
        for (int i = 0; i < OBSERVATION_SIZE; i++)
            to[NEXT_OFFSET + i] = normalise_observation(m, i, from[NEXT_OFFSET + i]);
        to[REWARD_OFFSET] = normalise_reward(m, from[REWARD_OFFSET]);
        to[DISCOUNT_OFFSET] = from[DISCOUNT_OFFSET];
        to[CONTINUES_OFFSET] = from[CONTINUES_OFFSET];
    }
    BARRIER();
}

// Copies `width` floats of a transition to one sample of a chunk.
INLINE void gather(const global float *from, int width, global float *to) {
    for (int i = 0; i < width; i++) to[i * CHUNK] = from[i];
}

// Whether the next transition of the episode is in the rollout too.
INLINE bool has_successor(const global float *transitions, int i) {
    return transitions[(size_t)i * TRANSITION_SIZE + CONTINUES_OFFSET] > 0.0f && i + ENVS < ROLLOUT;
}

// Lists in `order` the slots that need a bootstrap value: those whose episode was truncated, or outlasts the rollout.
INLINE void list_bootstraps(WorkGroup group, const global float *transitions, ReplayIndex estimates) {
    if (group.lane == 0) {
        int count = 0;
        for (int i = 0; i < ROLLOUT; i++) {
            estimates->returns[i] = 0.0f;
            if (!has_successor(transitions, i) && transitions[(size_t)i * TRANSITION_SIZE + DISCOUNT_OFFSET] > 0.0f)
                estimates->order[count++] = i;
        }
        estimates->bootstraps = count;
        estimates->shuffled = 0;
    }
    BARRIER();
}

// Computes `count` bootstrap values from number `first`, one sample at a time.
INLINE void evaluate_bootstraps(WorkGroup group, global Memory *m, const global float *transitions,
                                ReplayIndex estimates, int first, int count) {
    global Workspace *w = &m->workspaces[group.id];
    global float *input = (global float *)w->transposed;
    NO_UNROLL for (int bootstrap = first; bootstrap < first + count; bootstrap++) {
        const size_t slot = estimates->order[bootstrap];
        PARALLEL_FOR(group, i, PAD(FEATURES))
            input[i] = i < FEATURES ? transitions[slot * TRANSITION_SIZE + NEXT_OFFSET + i] : 0.0f;
        BARRIER();
        const global float *value = mlp_forward_one(group, CRITIC(0), m->online, input, (global float *)w->actor);
        if (group.lane == 0) estimates->returns[slot] = *value;
        BARRIER();
    }
}

// Computes the rollout's values and log probabilities. The networks have not changed since the rollout began, so this
// can wait until now and be batched. The bootstrap observations come after the rollout's own, and their values are kept
// in `returns` until compute_gae replaces them.
INLINE void evaluate_rollout(WorkGroup group, global Memory *m, const global float *transitions,
                             ReplayIndex estimates) {
    global Workspace *w = &m->workspaces[group.id];
    global Chunk *chunk = &m->batch[group.id];
    const int total = ROLLOUT + estimates->bootstraps;
    NO_UNROLL for (int first = group.id * CHUNK; first < total; first += GROUPS(group) * CHUNK) {
        const int count = total - first < CHUNK ? total - first : CHUNK;
        if (first >= ROLLOUT && count <= CHUNK / 8) {  // too few to be worth a whole chunk's forward pass
            evaluate_bootstraps(group, m, transitions, estimates, first - ROLLOUT, count);
            break;
        }
        NO_UNROLL PARALLEL_FOR(group, i, count) {
            global float *to = (global float *)chunk + i;
            if (first + i < ROLLOUT) gather(transitions + (size_t)(first + i) * TRANSITION_SIZE, NEXT_OFFSET, to);
            else gather(transitions + (size_t)estimates->order[first + i - ROLLOUT] * TRANSITION_SIZE + NEXT_OFFSET,
                        FEATURES, to);
        }
        BARRIER();
        NO_UNROLL for (int for_actor = 0; for_actor <= NEEDS_OLD_POLICY; for_actor++) {
            const Mlp net = for_actor ? ACTOR : CRITIC(0);
            global floatv *outputs = mlp_forward(group, net, m->online, chunk->observations, w->actor);
#if SDE
            if (for_actor) compute_variances(group, m, w, 0);
#endif
            PARALLEL_FOR(group, c, COLUMNS) {
                if (for_actor) w->log_probabilities[c] = evaluate_actions(m, w, chunk, outputs, c).log_probability;
                else w->values[c] = outputs[c];
            }
            BARRIER();
        }
        PARALLEL_FOR(group, i, count) {
            const float value = ((global float *)w->values)[i], log_p = ((global float *)w->log_probabilities)[i];
            if (first + i >= ROLLOUT) {
                estimates->returns[estimates->order[first + i - ROLLOUT]] = value;
            } else {
                estimates->values[first + i] = value;
                estimates->log_probabilities[first + i] = log_p;
            }
        }
        BARRIER();
    }
}

// Returns the mean and the sum of squared deviations of `count` values: those that `order` indexes, or the first ones
// if it is null.
INLINE float2 mean_and_squares(WorkGroup group, const global float *values, const global uint *order, int count) {
    float sum = 0.0f, squares = 0.0f;
    PARALLEL_FOR(group, i, count) sum += values[order ? order[i] : i];
    const float mean = group_sum(group, without_padding(sum, 0, 1)) / count;
    PARALLEL_FOR(group, i, count)
        squares += (values[order ? order[i] : i] - mean) * (values[order ? order[i] : i] - mean);
    return (float2)(mean, group_sum(group, without_padding(squares, 0, 1)));
}

// Computes advantages and returns by generalised advantage estimation (Schulman et al., 2016).
INLINE void compute_gae(WorkGroup group, global Memory *m, const global float *transitions, ReplayIndex estimates,
                        global Statistics *statistics) {
    PARALLEL_FOR(group, env, ENVS) {
        float advantage = 0.0f;
        for (int i = ROLLOUT - ENVS + env; i >= 0; i -= ENVS) {
            const global float *transition = transitions + (size_t)i * TRANSITION_SIZE;
            const float next_return = has_successor(transitions, i)
                ? estimates->values[i + ENVS] + m->settings.gae_lambda * advantage
                : estimates->returns[i];
            advantage = transition[REWARD_OFFSET] + transition[DISCOUNT_OFFSET] * next_return - estimates->values[i];
            estimates->advantages[i] = advantage;
            estimates->returns[i] = advantage + estimates->values[i];
        }
    }
    BARRIER();
    const float unexplained = mean_and_squares(group, estimates->advantages, 0, ROLLOUT).y;
    const float total = mean_and_squares(group, estimates->returns, 0, ROLLOUT).y;
    if (group.lane == 0 && total > 0.0f) record_statistic(statistics, EXPLAINED_VARIANCE, 1.0f - unexplained / total);
}

INLINE void shuffle_rollout(WorkGroup group, ReplayIndex estimates, ulong seed, ulong epoch) {
    if (group.lane == 0 && estimates->shuffled != (uint)epoch + 1) {
        const ulong key = random_key(seed, STREAM_SHUFFLE, epoch);
        for (int i = 0; i < ROLLOUT; i++) {
            const uint other = random_below(key, i, i + 1);
            estimates->order[i] = estimates->order[other];
            estimates->order[other] = i;
        }
        estimates->shuffled = epoch + 1;
    }
    BARRIER();
}

// Fills this thread's chunks with the next minibatch, and returns its size. Returns zero once all epochs are done.
INLINE int sample(WorkGroup group, global Memory *m, const global float *transitions, ReplayIndex estimates,
                  Counters *counters, float progress, global Statistics *statistics) {
    const ulong epochs = m->settings.epochs;
    if (counters->minibatches_taken >= epochs * MINIBATCHES) return 0;
    if (counters->minibatches_taken == 0) {
        if (group.id == 0) list_bootstraps(group, transitions, estimates);
        wait_for_threads(&m->thread_barrier);
        evaluate_rollout(group, m, transitions, estimates);
        wait_for_threads(&m->thread_barrier);
        if (group.id == 0) compute_gae(group, m, transitions, estimates, statistics);
        counters->rounds++;
    }
    if (MINIBATCHES > 1 && group.id == 0)
        shuffle_rollout(group, estimates, counters->seed,
                        counters->rounds * epochs + counters->minibatches_taken / MINIBATCHES);
    wait_for_threads(&m->thread_barrier);
    const int start = counters->minibatches_taken++ % MINIBATCHES * BATCH;
    const int count = ROLLOUT - start < BATCH ? ROLLOUT - start : BATCH;
    const global uint *order = MINIBATCHES > 1 ? estimates->order + start : 0;

    float shift = 0.0f, scale = 1.0f;
    if (m->settings.normalize_advantage > 0.0f && count > 1) {
        const float2 moments = mean_and_squares(group, estimates->advantages, order, count);
        shift = moments.x;
        scale = 1.0f / (sqrt(moments.y / (count - 1)) + 1e-8f);
    }
    NO_UNROLL for (int first = group.id * CHUNK; first < count; first += GROUPS(group) * CHUNK)
        NO_UNROLL PARALLEL_FOR(group, i, count - first < CHUNK ? count - first : CHUNK) {
            const uint slot = MINIBATCHES > 1 ? order[first + i] : first + i;
            global float *to = (global float *)&m->batch[first / CHUNK] + i;
            gather(transitions + (size_t)slot * TRANSITION_SIZE, NEXT_OFFSET, to);
            to += NEXT_OFFSET * CHUNK;
            to[0] = (estimates->advantages[slot] - shift) * scale;
            to[CHUNK] = estimates->returns[slot];
            to[2 * CHUNK] = estimates->values[slot];
            to[3 * CHUNK] = estimates->log_probabilities[slot];
        }
    BARRIER();
    return count;
}

INLINE void after_update(WorkGroup group, global Memory *m, global float *transitions, ReplayIndex estimates,
                         Counters *counters) {}
