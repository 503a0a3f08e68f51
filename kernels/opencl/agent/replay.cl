// An off-policy agent's replay buffer, as in kernels/replay/. It stores raw transitions, and normalises them when they
// are sampled.
//
// With EXTERNAL_BATCHES, the buffer holds batches that a replay elsewhere has sampled, in order. Those need no
// `continues`, so that field has the importance weight, and the update overwrites it with the TD error. A step that
// is inserted is then not stored.

typedef global SumTree *ReplayIndex;  // used only if PRIORITIZED

// `new_transitions` is [ENVS].
INLINE void insert(WorkGroup group, global Memory *m, global Transition *transitions, ReplayIndex tree,
                   Counters counters, const global Transition *new_transitions) {
    PARALLEL_FOR(group, env, ENVS) {
        if (!EXTERNAL_BATCHES) transitions[counters.position + env] = new_transitions[env];
        for (int i = 0; i < (OPTIONS ? 0 : ACTION_SIZE); i++) m->action_noise[env][i] *= new_transitions[env].continues;
    }
    BARRIER();
    if (PRIORITIZED) tree_insert(group, tree, counters.position, ENVS);
}

// Folds up to N_STEPS transitions of an episode, from `slot`, into one sample of a chunk.
INLINE void gather(const global Memory *m, const global Transition *transitions, Counters counters, ulong slot,
                   float weight, global Chunk *chunk, int sample) {
    const global Transition *first = transitions + slot, *last = first;
    float reward = normalise_reward(m, first->rewards), discount = first->discounts;
    for (int step = 1; step < N_STEPS && last->continues > 0.0f; step++) {
        slot += ENVS - (slot + ENVS < counters.capacity ? 0 : counters.capacity);
        if (slot / ENVS == counters.position / ENVS) break;  // the next step has not been taken yet
        last = transitions + slot;
        reward += discount * normalise_reward(m, last->rewards);
        discount *= last->discounts;
    }
    for (int i = 0; i < FEATURES; i++) {
        ELEMENT(chunk->observations, i, sample) = normalise_observation(m, i, first->observations[i]);
        ELEMENT(chunk->next_observations, i, sample) = normalise_observation(m, i, last->next_observations[i]);
    }
#if MASKED
    set_sample(chunk->masks, sample, first->masks, OPTIONS);
    set_sample(chunk->next_masks, sample, last->next_masks, OPTIONS);
#endif
    set_sample(chunk->actions, sample, first->actions, ACTION_SIZE);
    ELEMENT(chunk->rewards, 0, sample) = reward;
    ELEMENT(chunk->discounts, 0, sample) = discount;
    ELEMENT(chunk->weights, 0, sample) = weight;
}

// Fills this thread's chunks of the batch, and returns the batch's size.
INLINE int sample(WorkGroup group, global Memory *m, const global Transition *transitions, ReplayIndex tree,
                  Counters *counters, float progress, global Statistics *statistics) {
    const ulong key = random_key(counters->seed, STREAM_REPLAY, counters->steps[0]);
#if PRIORITIZED
    if (group.id == 0) tree_sample(group, tree, key, BATCH, m->settings.priority_beta, m->slots, m->td_errors);
    wait_for_threads(&m->thread_barrier);
#endif
    NO_UNROLL for (int chunk = group.id; chunk < CHUNKS; chunk += GROUPS(group)) {
        const int first = chunk * CHUNK, count = BATCH - first < CHUNK ? BATCH - first : CHUNK;
        NO_UNROLL PARALLEL_FOR(group, i, count) {
            const uint slot = EXTERNAL_BATCHES ? counters->minibatches_taken * BATCH + first + i
                            : PRIORITIZED ? m->slots[first + i] : random_below(key, first + i, counters->filled);
            const float weight = EXTERNAL_BATCHES ? transitions[slot].continues
                               : PRIORITIZED ? m->td_errors[first + i] : 1.0f;
            gather(m, transitions, *counters, slot, weight, &m->batch[chunk], i);
        }
    }
    BARRIER();
    return BATCH;
}

INLINE void after_update(WorkGroup group, global Memory *m, global Transition *transitions, ReplayIndex tree,
                         Counters *counters) {
#if EXTERNAL_BATCHES
    NO_UNROLL for (int first = group.id * CHUNK; first < BATCH; first += GROUPS(group) * CHUNK)
        NO_UNROLL PARALLEL_FOR(group, i, BATCH - first < CHUNK ? BATCH - first : CHUNK)
            transitions[counters->minibatches_taken * BATCH + first + i].continues = m->td_errors[first + i];
    BARRIER();
    counters->minibatches_taken++;
#elif PRIORITIZED
    if (group.id == 0)
        tree_update(group, tree, m->slots, m->td_errors, BATCH, m->settings.priority_alpha,
                    m->settings.priority_epsilon);
#endif
}
