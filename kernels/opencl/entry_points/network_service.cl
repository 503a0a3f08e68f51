// An agent's dense networks as a service to a loop on the host: behind a convolutional network, or for A3C's agents.

enum { SAVE_SNAPSHOT = 1, FORWARD = 2, GRADIENTS = 4, APPLY = 8, UPDATE_TARGET = 16 };

// network_service.py has the same layout.
typedef struct {
    Counters counters;
    uint requests, count;
    int snapshot, phase;
    float progress;
    float squared_norm;  // in: of the convolutional network's gradient. Out: the clipping factor
    Statistics statistics;
} Mailbox;

// A row of `inputs` has a snapshot's number, as the bits of a float, an observation's features, and any recurrent state.
// A row of `results` has the actor's outputs and, on-policy, a box's log_std, the value and the next recurrent state.
INLINE void forward(WorkGroup group, global Memory *m, Context ctx, const global float *snapshots,
                    const global float *inputs, global float *results) {
    global Workspace *w = m->workspaces;
    NO_UNROLL for (ctx.first = 0; ctx.first < ctx.count; ctx.first++) {
        const global float *input = inputs + ctx.first * (1 + FEATURES + STATE_SIZE);
        global float *result = results + ctx.first * (RESULTS + STATE_SIZE);
        if (SNAPSHOTS) ctx.weights = snapshots + (size_t)as_int(input[0]) * PARAMETERS;
#if STATE_SIZE
        copy_floats(group, input + 1 + FEATURES, w->states, STATE_SIZE);
#endif
        set_observation(group, w, input + 1);
        forward_pass(group, m, ctx);
        copy_floats(group, w->results, result, RESULTS);
#if STATE_SIZE
        copy_floats(group, w->next_states, result + RESULTS, STATE_SIZE);
#endif
        BARRIER();
    }
}

INLINE void copy_parameters(WorkGroup group, const global float *from, global float *to) {
    PARALLEL_FOR(group, i, PARAMETERS / VEC) AS_VECTORS(to)[i] = AS_VECTORS(from)[i];
    BARRIER();
}

// `snapshots` is [snapshots][PARAMETERS]. For GRADIENTS, `inputs` is a batch, [count][SAMPLE_SIZE].
kernel __attribute__((reqd_work_group_size(LANES, 1, 1)))
void network_service(global Mailbox *RESTRICT mailbox, global Memory *RESTRICT m, global float *RESTRICT snapshots,
                     const global float *RESTRICT inputs, global float *RESTRICT results) {
    local float partial[LANES];
    const WorkGroup group = {LANES == 1 ? 0 : get_local_id(0), partial, 0};
    const uint requests = mailbox->requests;
    const int count = mailbox->count, phase = PHASES == 1 ? 0 : mailbox->phase;
    const float squared_norm = mailbox->squared_norm;
    global float *snapshot = snapshots + (size_t)mailbox->snapshot * PARAMETERS;
    Counters counters = mailbox->counters;
    Context ctx = update_context(m, &counters, &mailbox->statistics, count, mailbox->progress);

    if (requests & SAVE_SNAPSHOT) copy_parameters(group, m->online, snapshot);
    if (requests & FORWARD) forward(group, m, ctx, snapshots, inputs, results);
    if (requests & (GRADIENTS | APPLY)) follow_schedules(group, m, ctx.progress);
    if (requests & GRADIENTS) {
        if (SNAPSHOTS) ctx.weights = snapshot;
        NO_UNROLL PARALLEL_FOR(group, sample, count)
            set_sample((global floatv *)&m->batch[sample / CHUNK], sample % CHUNK, inputs + sample * SAMPLE_SIZE,
                       SAMPLE_SIZE);
        BARRIER();
        compute_gradients(group, m, ctx, phase);
        ctx.weights = m->online;
    }
    float scale = 0.0f;
    if (requests & APPLY) {
        scale = optimiser_step(group, m, ctx, phase, squared_norm + own_squared_norm(group, m, phase));
        counters.steps[phase]++;
        BARRIER();
        stepped(group, m, ctx, phase);
    }
    if (requests & UPDATE_TARGET) update_target(group, m, ctx);
    BARRIER();
    if (group.lane == 0) {
        mailbox->counters = counters;
        mailbox->squared_norm = scale;
    }
}
