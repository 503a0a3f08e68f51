// An on-policy agent's experience, as in rollout.py. It keeps rows as they were normalised when played.

#define MINIBATCHES ((ROLLOUT + BATCH - 1) / BATCH)

typedef struct {
    float advantages[ROLLOUT], returns[ROLLOUT], values[ROLLOUT], log_probabilities[ROLLOUT];
    uint order[ROLLOUT];
    uint shuffled;  // one more than the epoch that `order` is for
    uint loose_ends;
} Estimates;
typedef global Estimates *Index;

// fresh [ENVS][ROW_SIZE]
BLOCK void insert(Team team, global Memory *m, global float *rows, Index e, Counters at, const global float *fresh) {
    SHARE(team, env, ENVS) {
        const global float *from = fresh + env * ROW_SIZE;
        global float *to = rows + (at.position + env) * ROW_SIZE;
        for (int i = 0; i < ROW_NEXT; i++) to[i] = normal_observation(m, i, from[i]);
        for (int i = 0; i < OBSERVATION_SIZE; i++) to[ROW_NEXT + i] = normal_observation(m, i, from[ROW_NEXT + i]);
        to[ROW_REWARD] = normal_reward(m, from[ROW_REWARD]);
        to[ROW_DISCOUNT] = from[ROW_DISCOUNT], to[ROW_CONTINUES] = from[ROW_CONTINUES];
    }
    BARRIER();
}

// `width` floats of a row, into a sample's place in a chunk.
BLOCK void gather(const global float *from, int width, global float *to) {
    for (int i = 0; i < width; i++) to[i * CHUNK] = from[i];
}

// Whether the row's successor is in the rollout too.
BLOCK bool goes_on(const global float *rows, int i) {
    return rows[(size_t)i * ROW_SIZE + ROW_CONTINUES] > 0.0f && i + ENVS < ROLLOUT;
}

// Lists in `order` the rows whose next observation needs a value of its own.
BLOCK void list_loose_ends(Team team, const global float *rows, Index e) {
    if (team.lane == 0) {
        int count = 0;
        for (int i = 0; i < ROLLOUT; i++) {
            e->returns[i] = 0.0f;
            if (!goes_on(rows, i) && rows[(size_t)i * ROW_SIZE + ROW_DISCOUNT] > 0.0f) e->order[count++] = i;
        }
        e->loose_ends = count, e->shuffled = 0;
    }
    BARRIER();
}

// `count` loose ends from number `first`, one by one.
BLOCK void value_loose_ends(Team team, global Memory *m, const global float *rows, Index e, int first, int count) {
    global Workspace *w = &m->workspaces[team.thread];
    global float *input = (global float *)w->turned;
    KEEP_LOOP for (int end = first; end < first + count; end++) {
        const size_t slot = e->order[end];
        SHARE(team, i, PAD(FEATURES)) input[i] = i < FEATURES ? rows[slot * ROW_SIZE + ROW_NEXT + i] : 0.0f;
        BARRIER();
        const global float *value = mlp_forward_one(team, CRITIC(0), m->online, input, (global float *)w->actor);
        if (team.lane == 0) e->returns[slot] = *value;
        BARRIER();
    }
}

// The networks have not changed since the rollout began, so their values can wait until now, and be batched.
// The loose ends follow the rollout's own observations, and their values go where their returns will.
BLOCK void evaluate_rollout(Team team, global Memory *m, const global float *rows, Index e) {
    global Workspace *w = &m->workspaces[team.thread];
    global Chunk *chunk = &m->batch[team.thread];
    const int total = ROLLOUT + e->loose_ends;
    KEEP_LOOP for (int first = team.thread * CHUNK; first < total; first += TEAMS(team) * CHUNK) {
        const int count = total - first < CHUNK ? total - first : CHUNK;
        if (first >= ROLLOUT && count <= CHUNK / 8) {  // too few to be worth a chunk's pass
            value_loose_ends(team, m, rows, e, first - ROLLOUT, count);
            break;
        }
        KEEP_LOOP SHARE(team, i, count) {
            global float *to = (global float *)chunk + i;
            if (first + i < ROLLOUT) gather(rows + (size_t)(first + i) * ROW_SIZE, ROW_NEXT, to);
            else gather(rows + (size_t)e->order[first + i - ROLLOUT] * ROW_SIZE + ROW_NEXT, FEATURES, to);
        }
        BARRIER();
        KEEP_LOOP for (int for_actor = 0; for_actor <= NEEDS_OLD_POLICY; for_actor++) {
            const Mlp net = for_actor ? ACTOR : CRITIC(0);
            global floatv *outputs = mlp_forward(team, net, m->online, chunk->observations, w->actor);
#if SDE
            if (for_actor) find_variances(team, m, w, 0);
#endif
            SHARE(team, c, COLUMNS) {
                if (for_actor) w->log_probabilities[c] = likelihood(m, w, chunk, outputs, c).log_probability;
                else w->values[c] = outputs[c];
            }
            BARRIER();
        }
        SHARE(team, i, count) {
            const float value = ((global float *)w->values)[i], log_p = ((global float *)w->log_probabilities)[i];
            if (first + i >= ROLLOUT) e->returns[e->order[first + i - ROLLOUT]] = value;
            else e->values[first + i] = value, e->log_probabilities[first + i] = log_p;
        }
        BARRIER();
    }
}

// Of the `count` values at `order`'s places, or at the first places if there is no order.
BLOCK float2 mean_and_squares(Team team, const global float *values, const global uint *order, int count) {
    float sum = 0.0f, squares = 0.0f;
    SHARE(team, i, count) sum += values[order ? order[i] : i];
    const float mean = team_sum(team, without_padding(sum, 0, 1)) / count;
    SHARE(team, i, count) squares += (values[order ? order[i] : i] - mean) * (values[order ? order[i] : i] - mean);
    return (float2)(mean, team_sum(team, without_padding(squares, 0, 1)));
}

BLOCK void estimate_advantages(Team team, global Memory *m, const global float *rows, Index e,
                               global Statistics *statistics) {
    SHARE(team, env, ENVS) {
        float advantage = 0.0f;
        for (int i = ROLLOUT - ENVS + env; i >= 0; i -= ENVS) {
            const global float *row = rows + (size_t)i * ROW_SIZE;
            const float ahead =
                goes_on(rows, i) ? e->values[i + ENVS] + m->settings.gae_lambda * advantage : e->returns[i];
            e->advantages[i] = advantage = row[ROW_REWARD] + row[ROW_DISCOUNT] * ahead - e->values[i];
            e->returns[i] = advantage + e->values[i];
        }
    }
    BARRIER();
    const float unexplained = mean_and_squares(team, e->advantages, 0, ROLLOUT).y;
    const float total = mean_and_squares(team, e->returns, 0, ROLLOUT).y;
    if (team.lane == 0 && total > 0.0f) record(statistics, EXPLAINED_VARIANCE, 1.0f - unexplained / total);
}

BLOCK void shuffle_rollout(Team team, Index e, ulong seed, ulong epoch) {
    if (team.lane == 0 && e->shuffled != (uint)epoch + 1) {
        const ulong key = draw_key(seed, STREAM_SHUFFLE, epoch);
        for (int i = 0; i < ROLLOUT; i++) {
            const uint place = draw_below(key, i, i + 1);
            e->order[i] = e->order[place];
            e->order[place] = i;
        }
        e->shuffled = epoch + 1;
    }
    BARRIER();
}

// Fills this thread's chunks with the next minibatch, and returns its size: zero once the round is over.
BLOCK int sample(Team team, global Memory *m, const global float *rows, Index e, Counters *at, float progress,
                 global Statistics *statistics) {
    const ulong epochs = m->settings.epochs;
    if (at->taken >= epochs * MINIBATCHES) return 0;
    if (at->taken == 0) {
        if (team.thread == 0) list_loose_ends(team, rows, e);
        wait_for_threads(&m->gate);
        evaluate_rollout(team, m, rows, e);
        wait_for_threads(&m->gate);
        if (team.thread == 0) estimate_advantages(team, m, rows, e, statistics);
        at->rounds++;
    }
    if (MINIBATCHES > 1 && team.thread == 0)
        shuffle_rollout(team, e, at->seed, at->rounds * epochs + at->taken / MINIBATCHES);
    wait_for_threads(&m->gate);
    const int start = at->taken++ % MINIBATCHES * BATCH, count = ROLLOUT - start < BATCH ? ROLLOUT - start : BATCH;
    const global uint *order = MINIBATCHES > 1 ? e->order + start : 0;

    float shift = 0.0f, scale = 1.0f;
    if (m->settings.normalize_advantage > 0.0f && count > 1) {
        const float2 moments = mean_and_squares(team, e->advantages, order, count);
        shift = moments.x, scale = 1.0f / (sqrt(moments.y / (count - 1)) + 1e-8f);
    }
    KEEP_LOOP for (int first = team.thread * CHUNK; first < count; first += TEAMS(team) * CHUNK)
        KEEP_LOOP SHARE(team, i, count - first < CHUNK ? count - first : CHUNK) {
            const uint slot = MINIBATCHES > 1 ? order[first + i] : first + i;
            global float *to = (global float *)&m->batch[first / CHUNK] + i;
            gather(rows + (size_t)slot * ROW_SIZE, ROW_NEXT, to);
            to += ROW_NEXT * CHUNK;
            to[0] = (e->advantages[slot] - shift) * scale, to[CHUNK] = e->returns[slot];
            to[2 * CHUNK] = e->values[slot], to[3 * CHUNK] = e->log_probabilities[slot];
        }
    BARRIER();
    return count;
}

BLOCK void after_update(Team team, global Memory *m, global float *rows, Index e, Counters *at) {}
