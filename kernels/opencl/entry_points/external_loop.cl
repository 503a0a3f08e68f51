// An agent's acting and updates, for a caller that owns the loop, the buffers and the exploration.

enum { ACT = 1, PREDICT_VALUES = 2, GRADIENTS = 4, APPLY = 8, UPDATE_TARGET = 16,
       SKIP_PHASE = 32 /* one bit for each phase */ };

// external_loop.py has the same layout.
typedef struct {
    Counters counters;
    ulong step;
    uint requests, count;  // `count` is the number of observations or of samples
    Statistics statistics;
    Observation observations[ENVS];
    float results[ENVS][RESULTS];
    float samples[BATCH][SAMPLE_SIZE];
} Mailbox;

INLINE void evaluate_observations(WorkGroup group, global Memory *m, global Mailbox *mailbox, const Counters *counters,
                                  uint requests, int count) {
    global Workspace *w = &m->workspaces[0];
    NO_UNROLL for (int env = 0; env < count; env++) {
        const Context ctx = {counters, m->online, 0, 0.0f, env, count, 0, count, mailbox->step, env == count - 1};
#if MASKED
        PARALLEL_FOR(group, i, OPTIONS) w->masks[i] = mailbox->observations[env].mask[i];
#endif
        set_observation(group, w, mailbox->observations[env].features);
        if (requests & ACT) select_action(group, m, ctx);
#if ON_POLICY
        if (requests & PREDICT_VALUES) predict_value(group, m, ctx);
#endif
        PARALLEL_FOR(group, i, RESULTS) mailbox->results[env][i] = w->results[i];
        BARRIER();
    }
}

// Each thread fills the chunks that it will take.
INLINE void load_batch(WorkGroup group, global Memory *m, const global Mailbox *mailbox, Context ctx) {
    FOR_EACH_CHUNK(group, ctx)
        NO_UNROLL PARALLEL_FOR(group, sample, samples_in_chunk(ctx))
            set_sample((global floatv *)&m->batch[ctx.first / CHUNK], sample, mailbox->samples[ctx.first + sample],
                       SAMPLE_SIZE);
    BARRIER();
}

kernel __attribute__((reqd_work_group_size(LANES, 1, 1)))
void external_loop(global Mailbox *RESTRICT mailbox, global Memory *RESTRICT m) {
    local float partial[LANES];
    const WorkGroup group = {LANES == 1 ? 0 : get_local_id(0), partial, THREADS == 1 ? 0 : get_group_id(0)};
    const uint requests = mailbox->requests;
    const int count = mailbox->count;
    Counters counters = mailbox->counters;
    const Context ctx = update_context(m, &counters, &mailbox->statistics, count, 0.0f);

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
    if (requests & APPLY && group.id == 0 && group.lane == 0) mailbox->counters = counters;
}
