// An agent's acting and updates, for a caller that owns the loop, the buffers and the exploration.

enum { ACT = 1, PREDICT_VALUES = 2, GRADIENTS = 4, APPLY = 8, UPDATE_TARGET = 16, SAMPLE_REPLAY = 32,
       SKIP_PHASE = 64 /* one bit for each phase */ };

#define MAX_TENSORS 1024

// The addresses of the caller's own arrays, which have a row for each transition.
typedef struct {
    ulong observations, next_observations, actions, rewards, dones, timeouts;
} ReplayArrays;

// A matrix whose rows are padded in Memory, and which the caller keeps without padding. The starts count floats.
typedef struct {
    uint padded_start, unpadded_start, rows, width, padded_width, is_target;
} Mirror;

// external_loop.py has the same layout.
typedef struct {
    Counters counters;
    ulong step;
    uint requests, count;  // `count` is the number of observations or of samples
    uint replay_size;
    float gamma;
    ReplayArrays replay;
    uint mirror_count;
    uint tensor_counts[PHASES];
    Statistics statistics;
    Observation observations[ENVS];
    float results[ENVS][RESULTS];
    float samples[BATCH][SAMPLE_SIZE];
    float tensor_steps[PHASES][MAX_TENSORS];  // torch's optimisers count their steps for each tensor
} Mailbox;

INLINE void evaluate_observations(WorkGroup group, global Memory *m, global Mailbox *mailbox, const Counters *counters,
                                  uint requests, int count) {
    global Workspace *w = &m->workspaces[0];
    NO_UNROLL for (int env = 0; env < count; env++) {
        const Context ctx = {counters, m->online, 0, 0.0f, env, count, 0, count, mailbox->step, env == count - 1};
#if MASKED
        PARALLEL_FOR(group, i, OPTIONS) w->masks[i] = mailbox->observations[env].mask[i];
#endif
#if STATE_SIZE
        copy_floats(group, m->states[env], w->states, STATE_SIZE);
#endif
        set_observation(group, w, mailbox->observations[env].features);
        if (requests & ACT) select_action(group, m, ctx);
#if STATE_SIZE
        if (requests & ACT) copy_floats(group, w->next_states, m->next_states[env], STATE_SIZE);
#endif
#if ON_POLICY
        if (requests & PREDICT_VALUES) predict_value(group, m, ctx);
#endif
        PARALLEL_FOR(group, i, RESULTS) mailbox->results[env][i] = w->results[i];
        BARRIER();
    }
}

#define REPLAY_ARRAY(type, name) ((const global type *)mailbox->replay.name)

// Overwrites one of the mailbox's samples, apart from its weight, with a random transition.
INLINE void sample_replay(global Mailbox *mailbox, Context ctx, int index) {
    const ulong key = random_key(ctx.counters->seed, STREAM_REPLAY, ctx.counters->steps[0]);
    const ulong slot = random_below(key, index, mailbox->replay_size);
    global float *observation = mailbox->samples[index], *action = observation + FEATURES;
    global float *next_observation = action + ACTION_SIZE, *reward = next_observation + FEATURES, *discount = reward + 1;
    for (int i = 0; i < FEATURES; i++) {
        observation[i] = REPLAY_ARRAY(float, observations)[slot * FEATURES + i];
        next_observation[i] = REPLAY_ARRAY(float, next_observations)[slot * FEATURES + i];
    }
    for (int i = 0; i < ACTION_SIZE; i++) {
        const ulong place = slot * ACTION_SIZE + i;
        action[i] = OPTIONS ? REPLAY_ARRAY(long, actions)[place] : REPLAY_ARRAY(float, actions)[place];
    }
    *reward = REPLAY_ARRAY(float, rewards)[slot];
    *discount = REPLAY_ARRAY(float, dones)[slot] > REPLAY_ARRAY(float, timeouts)[slot] ? 0.0f : mailbox->gamma;
}

// Only the first sample of a sequence needs its recurrent state, which is far larger than the other fields.
INLINE void load_sample(global Chunk *chunk, int sample, const global float *values) {
    const int size = STATE_SIZE ? SAMPLE_SIZE - STATE_SIZE - 1 : SAMPLE_SIZE;
    set_sample((global floatv *)chunk, sample, values, size);
#if STATE_SIZE
    const float starts = values[size + STATE_SIZE];
    ELEMENT(chunk->starts, 0, sample) = starts;
    if (starts != 0.0f) set_sample(chunk->states, sample, values + size, STATE_SIZE);
#endif
}

// Each thread fills the chunks that it will take.
INLINE void load_batch(WorkGroup group, global Memory *m, global Mailbox *mailbox, Context ctx) {
    FOR_EACH_CHUNK(group, ctx)
        NO_UNROLL PARALLEL_FOR(group, sample, samples_in_chunk(ctx)) {
            if (!ON_POLICY && mailbox->requests & SAMPLE_REPLAY) sample_replay(mailbox, ctx, ctx.first + sample);
            load_sample(&m->batch[ctx.first / CHUNK], sample, mailbox->samples[ctx.first + sample]);
        }
    BARRIER();
}

INLINE void copy_mirrors(WorkGroup group, global Memory *m, const global Mirror *mirrors, int count,
                         global float *unpadded, bool includes_targets, bool is_outwards) {
    NO_UNROLL for (int index = 0; index < count; index++) {
        const Mirror mirror = mirrors[index];
        if (mirror.is_target && !includes_targets) continue;
        NO_UNROLL PARALLEL_FOR(group, row, (int)mirror.rows) {
            global float *inside = (global float *)m + mirror.padded_start + row * mirror.padded_width;
            global float *outside = unpadded + mirror.unpadded_start + row * mirror.width;
            global float *from = is_outwards ? inside : outside, *to = is_outwards ? outside : inside;
            for (uint column = 0; column < mirror.width; column++) to[column] = from[column];
        }
    }
    BARRIER();
}

kernel __attribute__((reqd_work_group_size(LANES, 1, 1)))
void external_loop(global Mailbox *RESTRICT mailbox, global Memory *RESTRICT m, const global Mirror *mirrors,
                   global float *unpadded) {
    local float partial[LANES];
    const WorkGroup group = {LANES == 1 ? 0 : get_local_id(0), partial, THREADS == 1 ? 0 : get_group_id(0)};
    const uint requests = mailbox->requests;
    const int count = mailbox->count;
    Counters counters = mailbox->counters;
    const Context ctx = update_context(m, &counters, &mailbox->statistics, count, 0.0f);

    const bool updates = requests & (GRADIENTS | APPLY | UPDATE_TARGET);
    if (group.id == 0) copy_mirrors(group, m, mirrors, mailbox->mirror_count, unpadded, updates, false);
    if (updates) wait_for_threads(&m->thread_barrier);
    if (requests & (ACT | PREDICT_VALUES) && group.id == 0)
        evaluate_observations(group, m, mailbox, &counters, requests, count);
    if (requests & GRADIENTS) load_batch(group, m, mailbox, ctx);
    NO_UNROLL for (int phase = 0; phase < PHASES && requests & (GRADIENTS | APPLY); phase++) {
        const bool has_stepped = !(requests & SKIP_PHASE << phase)
            && (!(requests & GRADIENTS) || phase_is_due(group, m, ctx, phase))
            && run_phase(group, m, ctx, phase, requests & GRADIENTS, requests & APPLY);
        counters.steps[phase] += has_stepped;
        if (has_stepped && group.id == 0) stepped(group, m, ctx, phase);
        wait_for_threads(&m->thread_barrier);
    }
    if (requests & UPDATE_TARGET && group.id == 0) update_target(group, m, ctx);
    BARRIER();
    if (updates && group.id == 0) copy_mirrors(group, m, mirrors, mailbox->mirror_count, unpadded, true, true);
    if (requests & APPLY && group.id == 0 && group.lane == 0) {
        mailbox->counters = counters;
        for (int phase = 0; phase < PHASES; phase++)
            for (uint i = 0; i < mailbox->tensor_counts[phase]; i++) mailbox->tensor_steps[phase][i] = counters.steps[phase];
    }
}
