// What the generated code gets from the loop. The compiler's source follows this file, and defines these functions:
//
//   select_action, predict_value, forward_pass  map w->observations and w->masks to w->results. A recurrent
//                   agent's also read w->states, and the first and the last leave w->next_states
//   predict_values, evaluate_actions            fill a chunk's values; the second also its log probabilities
//   phase_is_due    is false if the phase would do nothing in this update
//   run_loss_stage  takes this thread's chunks through one stage of a phase's loss and gradient
//   finish_loss     records the statistics, writes any buffers and sets m->applies
//   stepped, update_target                      are the agent's methods of those names
//
// Every thread calls run_loss_stage, and then waits for the others. Only the first thread calls the last three.

typedef struct {
    const Counters *counters;
    const global float *weights;  // the online ones, or A3C's snapshot
    global Statistics *statistics;
    float progress;
    int first, count;              // the chunk's first sample or the environment, and how many there are in all
    int slice_start, whole_count;  // these locate a part of a batch, so that it gets the random numbers of the whole
    ulong step;                    // of the environments
    bool is_last;                  // whether this is the last environment
} Context;

// A thread takes its first chunk even if that has no samples, so that its sums are zero.
#define FOR_EACH_CHUNK(group, ctx)                                                                         \
    NO_UNROLL for ((ctx).first = (group).id * CHUNK; (ctx).first < THREADS * CHUNK || (ctx).first < (ctx).count; \
                   (ctx).first += THREADS * CHUNK)

INLINE bool is_later_chunk(Context ctx) { return CHUNKS > THREADS && ctx.first >= THREADS * CHUNK; }

INLINE int samples_in_chunk(Context ctx) {
    const int left = ctx.count - ctx.first;
    return left < 0 ? 0 : left < CHUNK ? left : CHUNK;
}

// These two combine a partial result of this thread with the same one of every other thread.
#define DEFINE_COMBINE(name, type)                                                     \
    INLINE floatv name(WorkGroup group, int kind, const global type *own) {            \
        const size_t distance = sizeof(Workspace) / sizeof(type);                      \
        const global type *first = own - group.id * distance;                          \
        floatv result = *first;                                                        \
        NO_UNROLL for (int thread = 1; thread < THREADS; thread++)                     \
            result = combine(kind, result, first[thread * distance]);                  \
        return result;                                                                 \
    }
DEFINE_COMBINE(combine_numbers, float)
DEFINE_COMBINE(combine_vectors, floatv)

INLINE Context update_context(global Memory *m, const Counters *counters, global Statistics *statistics, int count,
                              float progress) {
    const int slice_start = PARTIAL_BATCHES ? (int)m->settings.slice_start : 0;
    return (Context){counters, m->online, statistics, progress, 0, count, slice_start, BATCH};
}

INLINE void copy_floats(WorkGroup group, const global float *from, global float *to, int count) {
    PARALLEL_FOR(group, i, count) to[i] = from[i];
}

// Passes features [FEATURES] as they are to a function of one observation.
INLINE void set_observation(WorkGroup group, global Workspace *w, const global float *features) {
    PARALLEL_FOR(group, i, FEATURES) w->observations[i] = features[i];
    BARRIER();
}
