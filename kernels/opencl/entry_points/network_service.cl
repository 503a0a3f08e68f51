// An agent's dense networks as a service to a loop on the host: behind a convolutional network, or for A3C's agents.

enum { SAVE_SNAPSHOT = 1, FORWARD = 2, GRADIENTS = 4, APPLY = 8, UPDATE_TARGET = 16 };

#define SAMPLE_SIZE (sizeof(Chunk) / sizeof(float) / CHUNK)
#define OUTPUTS (OPTIONS ? OPTIONS : ACTION_SIZE)
#define RESULT_SIZE (!ON_POLICY ? OPTIONS : OPTIONS ? OPTIONS + 1 : 2 * ACTION_SIZE + 1)

// network_service.py has the same layout.
typedef struct {
    Counters counters;
    uint requests, count;
    int snapshot;
    float progress;
    float squared_norm;  // in: of the convolutional network's gradient. Out: the clipping factor
    Statistics statistics;
} Mailbox;

// `inputs` is [count][1 + FEATURES]: a snapshot's number, as the bits of a float, and then an observation's features.
// `results` is [count][RESULT_SIZE]: the actor's outputs and, on-policy, a box's log_std and the value.
INLINE void forward(WorkGroup group, global Memory *m, const global float *snapshots, const global float *inputs,
                    int count, global float *results) {
    NO_UNROLL for (int sample = 0; sample < count; sample++) {
        const global float *input = inputs + sample * (1 + FEATURES);
        const global float *weights = SNAPSHOTS ? snapshots + (size_t)as_int(input[0]) * PARAMETERS : m->online;
        global float *result = results + sample * RESULT_SIZE;
        PARALLEL_FOR(group, i, FEATURES) m->input[i] = input[1 + i];
        BARRIER();
        const global float *outputs = mlp_forward_one(group, ACTOR, weights, m->input, m->acting_activations);
        PARALLEL_FOR(group, i, OUTPUTS) result[i] = outputs[i];
#if ON_POLICY
#if !OPTIONS
        PARALLEL_FOR(group, i, ACTION_SIZE) result[ACTION_SIZE + i] = weights[LOG_STD_START + i];
#endif
        BARRIER();
        const global float *value = mlp_forward_one(group, CRITIC(0), weights, m->input, m->acting_activations);
        if (group.lane == 0) result[RESULT_SIZE - 1] = *value;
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
void network_service(global Mailbox *restrict mailbox, global Memory *restrict m, global float *restrict snapshots,
                     const global float *restrict inputs, global float *restrict results) {
    local float partial[LANES];
    const WorkGroup group = {LANES == 1 ? 0 : get_local_id(0), partial, 0};
    const uint requests = mailbox->requests;
    const int count = mailbox->count;
    const float squared_norm = mailbox->squared_norm;
    global float *snapshot = snapshots + (size_t)mailbox->snapshot * PARAMETERS;
    Counters counters = mailbox->counters;

    if (requests & SAVE_SNAPSHOT) copy_parameters(group, m->online, snapshot);
    if (requests & FORWARD) forward(group, m, snapshots, inputs, count, results);
    if (requests & GRADIENTS) {
        if (SNAPSHOTS) copy_parameters(group, snapshot, WEIGHTS(m));
        NO_UNROLL PARALLEL_FOR(group, sample, count) {
            global float *to = (global float *)&m->batch[sample / CHUNK] + sample % CHUNK;
            for (int i = 0; i < SAMPLE_SIZE; i++) to[i * CHUNK] = inputs[sample * SAMPLE_SIZE + i];
        }
        compute_gradients(group, m, 0, counters, count, mailbox->progress);
        sum_gradients(group, m, 0, &mailbox->statistics);
    }
    float scale = 0.0f;
    if (requests & APPLY)
        scale = optimiser_step(group, m, 0, &counters, squared_norm + own_squared_norm(group, m, 0), mailbox->progress,
                               &mailbox->statistics);
#if !ON_POLICY
    if (requests & UPDATE_TARGET) polyak_update(group, m->target, m->online, parameters_of(0), m->settings.tau);
#endif
    BARRIER();
    if (group.lane == 0) {
        mailbox->counters = counters;
        mailbox->squared_norm = scale;
    }
}
