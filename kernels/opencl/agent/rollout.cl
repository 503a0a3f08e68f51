// An on-policy agent's rollout buffer, as in kernels/replay/rollout.py. It stores ROLLOUT transitions,
// normalised with the statistics of the step at which they were inserted.

#define MINIBATCHES ((ROLLOUT + BATCH - 1) / BATCH)
#define SHUFFLES (MINIBATCHES > 1 || STATE_SIZE > 0)

typedef struct {
    float advantages[ROLLOUT], returns[ROLLOUT], values[ROLLOUT], log_probabilities[ROLLOUT];
    uint order[ROLLOUT];  // the slots that need a bootstrap value, and later the shuffled slots
    uint shuffled;        // one more than the epoch that `order` was shuffled for
    uint bootstraps;      // how many slots need a bootstrap value
} Estimates;
typedef global Estimates *ReplayIndex;

// `new_transitions` is [ENVS].
INLINE void insert(WorkGroup group, global Memory *m, global Transition *transitions, ReplayIndex estimates,
                   Counters counters, const global Transition *new_transitions) {
    PARALLEL_FOR(group, env, ENVS) {
        global Transition *stored = transitions + counters.position + env;
        *stored = new_transitions[env];
        for (int i = 0; i < FEATURES && NORMALISES_OBSERVATIONS; i++) {
            stored->observations[i] = normalise_observation(m, i, stored->observations[i]);
            stored->next_observations[i] = normalise_observation(m, i, stored->next_observations[i]);
        }
        stored->rewards = normalise_reward(m, stored->rewards);
#if STATE_SIZE
        // A transition keeps its episode's last state, for bootstrapping. The next episode starts from zeros.
        for (int i = 0; i < STATE_SIZE; i++) {
            stored->states[i] = m->states[env][i];
            stored->next_states[i] = m->next_states[env][i];
            m->states[env][i] = stored->continues > 0.0f ? m->next_states[env][i] : 0.0f;
        }
#endif
    }
    BARRIER();
}

// Copies a transition's observation and action to one sample of a chunk.
INLINE void gather(const global Transition *transition, global Chunk *chunk, int sample) {
    set_sample(chunk->observations, sample, transition->observations, FEATURES);
#if MASKED
    set_sample(chunk->masks, sample, transition->masks, OPTIONS);
#endif
    set_sample(chunk->actions, sample, transition->actions, ACTION_SIZE);
}

// Whether the next transition of the episode is in the rollout too.
INLINE bool has_successor(const global Transition *transitions, int i) {
    return transitions[i].continues > 0.0f && i + ENVS < ROLLOUT;
}

// Lists in `order` the slots that need a bootstrap value: those whose episode was truncated, or outlasts the rollout.
INLINE void list_bootstraps(WorkGroup group, const global Transition *transitions, ReplayIndex estimates) {
    if (group.lane == 0) {
        int count = 0;
        for (int i = 0; i < ROLLOUT; i++) {
            estimates->returns[i] = 0.0f;
            if (!has_successor(transitions, i) && transitions[i].discounts > 0.0f) estimates->order[count++] = i;
        }
        estimates->bootstraps = count;
        estimates->shuffled = 0;
    }
    BARRIER();
}

// Computes the rollout's values and log probabilities. The networks have not changed since the rollout began, so this
// can wait until now and be batched. ctx.first selects this thread's own chunk.
INLINE void evaluate_rollout(WorkGroup group, global Memory *m, Context ctx, const global Transition *transitions,
                             ReplayIndex estimates) {
    global Chunk *chunk = &m->batch[group.id];
    NO_UNROLL for (int first = group.id * CHUNK; first < ROLLOUT; first += GROUPS(group) * CHUNK) {
        const int count = ROLLOUT - first < CHUNK ? ROLLOUT - first : CHUNK;
        NO_UNROLL PARALLEL_FOR(group, i, count) {
            gather(transitions + first + i, chunk, i);
#if STATE_SIZE
            set_sample(chunk->states, i, transitions[first + i].states, STATE_SIZE);
#endif
        }
        BARRIER();
        evaluate_actions(group, m, ctx);
        PARALLEL_FOR(group, i, count) {
            estimates->values[first + i] = ELEMENT(chunk->values, 0, i);
            estimates->log_probabilities[first + i] = ELEMENT(chunk->log_probabilities, 0, i);
        }
        BARRIER();
    }
}

// Computes the bootstrap values, which are kept in `returns` until compute_gae replaces them. A few are not worth a
// whole chunk's forward pass, and are taken one at a time.
INLINE void evaluate_bootstraps(WorkGroup group, global Memory *m, Context ctx, const global Transition *transitions,
                                ReplayIndex estimates) {
    global Workspace *w = &m->workspaces[group.id];
    global Chunk *chunk = &m->batch[group.id];
    const int total = estimates->bootstraps;
    const int batched = total % CHUNK > CHUNK / 8 ? total : total - total % CHUNK;
    NO_UNROLL for (int first = group.id * CHUNK; first < batched; first += GROUPS(group) * CHUNK) {
        const global uint *slots = estimates->order + first;
        const int count = batched - first < CHUNK ? batched - first : CHUNK;
        NO_UNROLL PARALLEL_FOR(group, i, count) {
            set_sample(chunk->observations, i, transitions[slots[i]].next_observations, FEATURES);
#if MASKED
            set_sample(chunk->masks, i, transitions[slots[i]].next_masks, OPTIONS);
#endif
#if STATE_SIZE
            set_sample(chunk->states, i, transitions[slots[i]].next_states, STATE_SIZE);
#endif
        }
        BARRIER();
        predict_values(group, m, ctx);
        PARALLEL_FOR(group, i, count) estimates->returns[slots[i]] = ELEMENT(chunk->values, 0, i);
        BARRIER();
    }
    NO_UNROLL for (int bootstrap = batched + group.id; bootstrap < total; bootstrap += GROUPS(group)) {
        const uint slot = estimates->order[bootstrap];
#if MASKED
        PARALLEL_FOR(group, i, OPTIONS) w->masks[i] = transitions[slot].next_masks[i];
#endif
#if STATE_SIZE
        copy_floats(group, transitions[slot].next_states, w->states, STATE_SIZE);
#endif
        set_observation(group, w, transitions[slot].next_observations);
        predict_value(group, m, ctx);
        if (group.lane == 0) estimates->returns[slot] = w->results[0];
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
INLINE void compute_gae(WorkGroup group, global Memory *m, const global Transition *transitions, ReplayIndex estimates,
                        global Statistics *statistics) {
    PARALLEL_FOR(group, env, ENVS) {
        float advantage = 0.0f;
        for (int i = ROLLOUT - ENVS + env; i >= 0; i -= ENVS) {
            const float next_return = has_successor(transitions, i)
                ? estimates->values[i + ENVS] + m->settings.gae_lambda * advantage
                : estimates->returns[i];
            advantage = transitions[i].rewards + transitions[i].discounts * next_return - estimates->values[i];
            estimates->advantages[i] = advantage;
            estimates->returns[i] = advantage + estimates->values[i];
        }
    }
    BARRIER();
    const float unexplained = mean_and_squares(group, estimates->advantages, 0, ROLLOUT).y;
    const float total = mean_and_squares(group, estimates->returns, 0, ROLLOUT).y;
    if (group.lane == 0 && total > 0.0f) record_statistic(statistics, EXPLAINED_VARIANCE, 1.0f - unexplained / total);
}

// A recurrent agent takes each environment's steps in turn, from a random one on.
INLINE void shuffle_rollout(WorkGroup group, ReplayIndex estimates, ulong seed, ulong epoch) {
    if (group.lane == 0 && estimates->shuffled != (uint)epoch + 1) {
        const ulong key = random_key(seed, STREAM_SHUFFLE, epoch);
#if STATE_SIZE
        for (int i = 0; i < ROLLOUT; i++) {
            const uint step = (random_below(key, 0, ROLLOUT) + i) % ROLLOUT;
            estimates->order[i] = step % (ROLLOUT / ENVS) * ENVS + step / (ROLLOUT / ENVS);
        }
#else
        for (int i = 0; i < ROLLOUT; i++) {
            const uint other = random_below(key, i, i + 1);
            estimates->order[i] = estimates->order[other];
            estimates->order[other] = i;
        }
#endif
        estimates->shuffled = epoch + 1;
    }
    BARRIER();
}

// Fills this thread's chunks with the next minibatch, and returns its size. Returns zero once all epochs are done.
INLINE int sample(WorkGroup group, global Memory *m, const global Transition *transitions, ReplayIndex estimates,
                  Counters *counters, float progress, global Statistics *statistics) {
    const ulong epochs = m->settings.epochs;
    if (counters->minibatches_taken >= epochs * MINIBATCHES) return 0;
    if (counters->minibatches_taken == 0) {
        if (group.id == 0) list_bootstraps(group, transitions, estimates);
        wait_for_threads(&m->thread_barrier);
        const Context ctx = {counters, m->online, statistics, progress, group.id * CHUNK};
        evaluate_rollout(group, m, ctx, transitions, estimates);
        evaluate_bootstraps(group, m, ctx, transitions, estimates);
        wait_for_threads(&m->thread_barrier);
        if (group.id == 0) compute_gae(group, m, transitions, estimates, statistics);
        counters->rounds++;
    }
    if (SHUFFLES && group.id == 0)
        shuffle_rollout(group, estimates, counters->seed,
                        counters->rounds * epochs + counters->minibatches_taken / MINIBATCHES);
    wait_for_threads(&m->thread_barrier);
    const int start = counters->minibatches_taken++ % MINIBATCHES * BATCH;
    const int count = ROLLOUT - start < BATCH ? ROLLOUT - start : BATCH;
    const global uint *order = SHUFFLES ? estimates->order + start : 0;

    float shift = 0.0f, scale = 1.0f;
    if (m->settings.normalize_advantage > 0.0f && count > 1) {
        const float2 moments = mean_and_squares(group, estimates->advantages, order, count);
        shift = moments.x;
        scale = 1.0f / (sqrt(moments.y / (count - 1)) + 1e-8f);
    }
    NO_UNROLL for (int first = group.id * CHUNK; first < count; first += GROUPS(group) * CHUNK)
        NO_UNROLL PARALLEL_FOR(group, i, count - first < CHUNK ? count - first : CHUNK) {
            const uint slot = SHUFFLES ? order[first + i] : first + i;
            global Chunk *chunk = &m->batch[first / CHUNK];
            gather(transitions + slot, chunk, i);
            ELEMENT(chunk->advantages, 0, i) = (estimates->advantages[slot] - shift) * scale;
            ELEMENT(chunk->returns, 0, i) = estimates->returns[slot];
            ELEMENT(chunk->values, 0, i) = estimates->values[slot];
            ELEMENT(chunk->log_probabilities, 0, i) = estimates->log_probabilities[slot];
#if STATE_SIZE
            const bool starts = first + i == 0 || slot < ENVS || transitions[slot - ENVS].continues == 0.0f;
            ELEMENT(chunk->starts, 0, i) = starts;
            if (starts) set_sample(chunk->states, i, transitions[slot].states, STATE_SIZE);
#endif
        }
    BARRIER();
    return count;
}

INLINE void after_update(WorkGroup group, global Memory *m, global Transition *transitions, ReplayIndex estimates,
                         Counters *counters) {}
