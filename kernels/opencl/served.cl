// The networks as a service, for a loop on the host: behind a convolutional network, or for A3C's agents.

enum { KEEP = 1, APPRAISE = 2, GRADIENTS = 4, APPLY = 8, UPDATE_TARGET = 16 };

#define SAMPLE_SIZE (sizeof(Chunk) / sizeof(float) / CHUNK)
#define OUTPUTS (OPTIONS ? OPTIONS : ACTION_SIZE)
#define APPRAISAL_SIZE (!ON_POLICY ? OPTIONS : OPTIONS ? OPTIONS + 1 : 2 * ACTION_SIZE + 1)

// served.py has the same layout.
typedef struct {
    Counters counters;
    uint requests, count;
    int snapshot;
    float progress;
    float squares;  // in: of the gradient of the networks before these. Out: the factor that clipped the whole
    Statistics statistics;
} Order;

// Each row of `rows` is a snapshot's number, as its bits, and then an observation's features.
BLOCK void appraise(Team team, global Memory *m, const global float *snapshots, const global float *rows, int count,
                    global float *appraisals) {
    KEEP_LOOP for (int sample = 0; sample < count; sample++) {
        const global float *row = rows + sample * (1 + FEATURES);
        const global float *weights = SNAPSHOTS ? snapshots + (size_t)as_int(row[0]) * PARAMETERS : m->online;
        global float *appraisal = appraisals + sample * APPRAISAL_SIZE;
        SHARE(team, i, FEATURES) m->input[i] = row[1 + i];
        BARRIER();
        const global float *outputs = mlp_forward_one(team, ACTOR, weights, m->input, m->acting);
        SHARE(team, i, OUTPUTS) appraisal[i] = outputs[i];
#if ON_POLICY
#if !OPTIONS
        SHARE(team, i, ACTION_SIZE) appraisal[ACTION_SIZE + i] = weights[LOG_STD_START + i];
#endif
        BARRIER();
        const global float *value = mlp_forward_one(team, CRITIC(0), weights, m->input, m->acting);
        if (team.lane == 0) appraisal[APPRAISAL_SIZE - 1] = *value;
#endif
        BARRIER();
    }
}

BLOCK void copy_parameters(Team team, const global float *from, global float *to) {
    SHARE(team, i, PARAMETERS / VEC) AS_VECTORS(to)[i] = AS_VECTORS(from)[i];
    BARRIER();
}

kernel __attribute__((reqd_work_group_size(LANES, 1, 1)))
void serve(global Order *restrict order, global Memory *restrict m, global float *restrict snapshots,
           const global float *restrict rows, global float *restrict appraisals) {
    local float partial[LANES];
    const Team team = {LANES == 1 ? 0 : get_local_id(0), partial, 0};
    const uint requests = order->requests;
    const int count = order->count;
    const float squares = order->squares;
    global float *snapshot = snapshots + (size_t)order->snapshot * PARAMETERS;
    Counters at = order->counters;

    if (requests & KEEP) copy_parameters(team, m->online, snapshot);
    if (requests & APPRAISE) appraise(team, m, snapshots, rows, count, appraisals);
    if (requests & GRADIENTS) {
        if (SNAPSHOTS) copy_parameters(team, snapshot, WEIGHTS(m));
        KEEP_LOOP SHARE(team, sample, count) {
            global float *to = (global float *)&m->batch[sample / CHUNK] + sample % CHUNK;
            for (int i = 0; i < SAMPLE_SIZE; i++) to[i * CHUNK] = rows[sample * SAMPLE_SIZE + i];
        }
        find_gradients(team, m, 0, at, count, order->progress);
        sum_gradients(team, m, 0, &order->statistics);
    }
    float scale = 0.0f;
    if (requests & APPLY)
        scale = take_step(team, m, 0, &at, squares + own_squares(team, m, 0), order->progress, &order->statistics);
#if !ON_POLICY
    if (requests & UPDATE_TARGET) polyak_update(team, m->target, m->online, parameters_of(0), m->settings.tau);
#endif
    BARRIER();
    if (team.lane == 0) order->counters = at, order->squares = scale;
}
