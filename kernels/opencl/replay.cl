// An off-policy agent's experience, as in replay.py. It keeps raw rows, and normalises them as they are sampled.
// With GIVEN, the rows are batches in order. Each has its weight in its last place, where its TD error is left.

typedef global Tree *Index;  // in use if PRIORITIZED

// fresh [ENVS][ROW_SIZE]
BLOCK void insert(Team team, global Memory *m, global float *rows, Index tree, Counters at, const global float *fresh) {
    SHARE(team, i, ENVS * ROW_SIZE) rows[at.position * ROW_SIZE + i] = fresh[i];
    SHARE(team, env, OPTIONS ? 0 : ENVS)
        for (int i = 0; i < ACTION_SIZE; i++) m->action_noise[env][i] *= fresh[env * ROW_SIZE + ROW_CONTINUES];
    BARRIER();
    if (PRIORITIZED) tree_insert(team, tree, at.position, ENVS);
}

// Up to N_STEPS of an episode from `slot`, as one sample. `to` is its place in a chunk's first row.
BLOCK void gather(const global Memory *m, const global float *rows, Counters at, ulong slot, float weight,
                  global float *to) {
    const global float *row = rows + slot * ROW_SIZE;
    for (int i = 0; i < ROW_NEXT; i++) to[i * CHUNK] = normal_observation(m, i, row[i]);
    float reward = normal_reward(m, row[ROW_REWARD]), discount = row[ROW_DISCOUNT];
    for (int step = 1; step < N_STEPS && row[ROW_CONTINUES] > 0.0f; step++) {
        slot += ENVS - (slot + ENVS < at.capacity ? 0 : at.capacity);
        if (slot / ENVS == at.position / ENVS) break;  // the next step is not played yet
        row = rows + slot * ROW_SIZE;
        reward += discount * normal_reward(m, row[ROW_REWARD]);
        discount *= row[ROW_DISCOUNT];
    }
    for (int i = 0; i < OBSERVATION_SIZE; i++) to[(ROW_NEXT + i) * CHUNK] = normal_observation(m, i, row[ROW_NEXT + i]);
    to[ROW_REWARD * CHUNK] = reward, to[ROW_DISCOUNT * CHUNK] = discount, to[ROW_CONTINUES * CHUNK] = weight;
}

// Fills this thread's chunks of the batch, and returns the batch's size.
BLOCK int sample(Team team, global Memory *m, const global float *rows, Index tree, Counters *at, float progress,
                 global Statistics *statistics) {
    const ulong key = draw_key(at->seed, STREAM_REPLAY, at->steps[0]);
#if PRIORITIZED
    if (team.thread == 0) tree_sample(team, tree, key, BATCH, SCHEDULED(m, beta, progress), m->slots, m->errors);
    wait_for_threads(&m->gate);
#endif
    KEEP_LOOP for (int chunk = team.thread; chunk < CHUNKS; chunk += TEAMS(team)) {
        const int first = chunk * CHUNK, count = BATCH - first < CHUNK ? BATCH - first : CHUNK;
        KEEP_LOOP SHARE(team, i, count) {
            const uint slot = GIVEN ? at->taken * BATCH + first + i
                            : PRIORITIZED ? m->slots[first + i] : draw_below(key, first + i, at->filled);
            const float weight =
                GIVEN ? rows[(size_t)slot * ROW_SIZE + ROW_CONTINUES] : PRIORITIZED ? m->errors[first + i] : 1.0f;
            gather(m, rows, *at, slot, weight, (global float *)&m->batch[chunk] + i);
        }
    }
    BARRIER();
    return BATCH;
}

BLOCK void after_update(Team team, global Memory *m, global float *rows, Index tree, Counters *at) {
#if GIVEN
    KEEP_LOOP for (int first = team.thread * CHUNK; first < BATCH; first += TEAMS(team) * CHUNK)
        KEEP_LOOP SHARE(team, i, BATCH - first < CHUNK ? BATCH - first : CHUNK)
            rows[(at->taken * BATCH + first + i) * ROW_SIZE + ROW_CONTINUES] = m->errors[first + i];
    BARRIER();
    at->taken++;
#elif PRIORITIZED
    if (team.thread == 0)
        tree_update(team, tree, m->slots, m->errors, BATCH, m->settings.alpha, m->settings.priority_epsilon);
#endif
}

// Where a loss leaves the TD errors of its piece.
BLOCK global floatv *errors_of(global Memory *m, Piece piece) { return AS_VECTORS(m->errors + piece.first); }
