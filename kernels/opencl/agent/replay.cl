// An off-policy agent's replay buffer, as in kernels/replay/. It stores raw transitions [capacity][TRANSITION_SIZE],
// and normalises them when they are sampled.
//
// With EXTERNAL_BATCHES, the buffer holds batches that a replay elsewhere has sampled, in order. The last element of
// each transition is then its importance weight, and the update overwrites that with its TD error.

typedef global SumTree *ReplayIndex;  // used only if PRIORITIZED

// `new_transitions` is [ENVS][TRANSITION_SIZE].
INLINE void insert(WorkGroup group, global Memory *m, global float *transitions, ReplayIndex tree, Counters counters,
                   const global float *new_transitions) {
    PARALLEL_FOR(group, i, ENVS * TRANSITION_SIZE)
        transitions[counters.position * TRANSITION_SIZE + i] = new_transitions[i];
    PARALLEL_FOR(group, env, OPTIONS ? 0 : ENVS)
        for (int i = 0; i < ACTION_SIZE; i++)
            m->action_noise[env][i] *= new_transitions[env * TRANSITION_SIZE + CONTINUES_OFFSET];
    BARRIER();
    if (PRIORITIZED) tree_insert(group, tree, counters.position, ENVS);
}

// Folds up to N_STEPS transitions of an episode, from `slot`, into one sample. `to` points at the sample in a chunk's
// first row.
INLINE void gather(const global Memory *m, const global float *transitions, Counters counters, ulong slot, float weight,
                   global float *to) {
    const global float *transition = transitions + slot * TRANSITION_SIZE;
    for (int i = 0; i < NEXT_OFFSET; i++) to[i * CHUNK] = normalise_observation(m, i, transition[i]);
    float reward = normalise_reward(m, transition[REWARD_OFFSET]), discount = transition[DISCOUNT_OFFSET];
    for (int step = 1; step < N_STEPS && transition[CONTINUES_OFFSET] > 0.0f; step++) {
        slot += ENVS - (slot + ENVS < counters.capacity ? 0 : counters.capacity);
        if (slot / ENVS == counters.position / ENVS) break;  // the next step has not been taken yet
        transition = transitions + slot * TRANSITION_SIZE;
        reward += discount * normalise_reward(m, transition[REWARD_OFFSET]);
        discount *= transition[DISCOUNT_OFFSET];
    }
    for (int i = 0; i < OBSERVATION_SIZE; i++)
        to[(NEXT_OFFSET + i) * CHUNK] = normalise_observation(m, i, transition[NEXT_OFFSET + i]);
    to[REWARD_OFFSET * CHUNK] = reward;
    to[DISCOUNT_OFFSET * CHUNK] = discount;
    to[CONTINUES_OFFSET * CHUNK] = weight;
}

// Fills this thread's chunks of the batch, and returns the batch's size.
INLINE int sample(WorkGroup group, global Memory *m, const global float *transitions, ReplayIndex tree,
                  Counters *counters, float progress, global Statistics *statistics) {
    const ulong key = random_key(counters->seed, STREAM_REPLAY, counters->steps[0]);
#if PRIORITIZED
    if (group.id == 0) tree_sample(group, tree, key, BATCH, SCHEDULED(m, beta, progress), m->slots, m->td_errors);
    wait_for_threads(&m->thread_barrier);
#endif
    NO_UNROLL for (int chunk = group.id; chunk < CHUNKS; chunk += GROUPS(group)) {
        const int first = chunk * CHUNK, count = BATCH - first < CHUNK ? BATCH - first : CHUNK;
        NO_UNROLL PARALLEL_FOR(group, i, count) {
            const uint slot = EXTERNAL_BATCHES ? counters->minibatches_taken * BATCH + first + i
                            : PRIORITIZED ? m->slots[first + i] : random_below(key, first + i, counters->filled);
            const float weight = EXTERNAL_BATCHES ? transitions[(size_t)slot * TRANSITION_SIZE + CONTINUES_OFFSET]
                               : PRIORITIZED ? m->td_errors[first + i] : 1.0f;
            gather(m, transitions, *counters, slot, weight, (global float *)&m->batch[chunk] + i);
        }
    }
    BARRIER();
    return BATCH;
}

INLINE void after_update(WorkGroup group, global Memory *m, global float *transitions, ReplayIndex tree,
                         Counters *counters) {
#if EXTERNAL_BATCHES
    NO_UNROLL for (int first = group.id * CHUNK; first < BATCH; first += GROUPS(group) * CHUNK)
        NO_UNROLL PARALLEL_FOR(group, i, BATCH - first < CHUNK ? BATCH - first : CHUNK)
            transitions[(counters->minibatches_taken * BATCH + first + i) * TRANSITION_SIZE + CONTINUES_OFFSET] =
                m->td_errors[first + i];
    BARRIER();
    counters->minibatches_taken++;
#elif PRIORITIZED
    if (group.id == 0)
        tree_update(group, tree, m->slots, m->td_errors, BATCH, m->settings.alpha, m->settings.priority_epsilon);
#endif
}

// Returns where a loss stores its chunk's TD errors, [COLUMNS].
INLINE global floatv *td_errors_of(global Memory *m, LossContext ctx) { return AS_VECTORS(m->td_errors + ctx.first); }
