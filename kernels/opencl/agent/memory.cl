// What an agent keeps on its device. layout.py lists the same fields, and supplies the constants.
//
// In all of an agent's files, `m` is its Memory, `w` is a thread's Workspace, and `c` is a column of a chunk: VEC
// samples. programs.py writes the struct `Transition`, from the fields in kernels/transitions.py.
//   FEATURES     the size of an observation, without its action mask
//   ACTION_SIZE  the number of discrete choices, plus a box's dimensions
//   OPTIONS      the options of all discrete choices in total, or 0 for a box
//   STATE_SIZE   the size of one environment's recurrent state, or 0 for an agent without memory
//   ENVS         the number of environments
//   PHASES       the number of optimisers, which step in turn in each update

// An observation as the host passes it for acting.
typedef struct {
    float features[FEATURES];
#if MASKED
    float mask[OPTIONS];
#endif
} Observation;

// The parameters lie in the order of their phases. Buffers, and parameters that no optimiser trains, come last.
constant int PHASE_STARTS[] = {0, PHASE_ENDS};
INLINE Span parameters_of(int phase) { return (Span){PHASE_STARTS[phase] / VEC, PHASE_STARTS[phase + 1] / VEC}; }

typedef struct { float SETTING_NAMES; } Settings;

// `KernelProgram.schedule_table` fills these in. A schedule with no points ends the table.
enum { MAX_SCHEDULES = 8, MAX_SCHEDULE_POINTS = 32 };
typedef struct { float progress, value, interpolation; } SchedulePoint;
typedef struct {
    float setting, point_count;  // `setting` is an index in Settings
    SchedulePoint points[MAX_SCHEDULE_POINTS];
} Schedule;

// CHUNK samples of a batch. The fields are in the order of Batch and SequenceMinibatch in interfaces.py.
typedef struct {
    floatv observations[FEATURES * COLUMNS];
#if MASKED
    floatv masks[OPTIONS * COLUMNS];
#endif
    floatv actions[ACTION_SIZE * COLUMNS];
#if ON_POLICY
    floatv advantages[COLUMNS], returns[COLUMNS], values[COLUMNS], log_probabilities[COLUMNS];
#if STATE_SIZE
    floatv states[STATE_SIZE * COLUMNS], starts[COLUMNS];
#endif
#else
    floatv next_observations[FEATURES * COLUMNS];
#if MASKED
    floatv next_masks[OPTIONS * COLUMNS];
#endif
    floatv rewards[COLUMNS], discounts[COLUMNS], weights[COLUMNS];
#endif
} Chunk;

#define SAMPLE_SIZE (sizeof(Chunk) / sizeof(float) / CHUNK)

// Returns one sample's element of a row in a chunk's field.
#define ELEMENT(field, row, sample) (((global float *)(field))[(row) * CHUNK + (sample)])

INLINE void set_sample(global floatv *field, int sample, const global float *values, int size) {
    for (int i = 0; i < size; i++) ELEMENT(field, i, sample) = values[i];
}

#if STATE_SIZE
// scan.cl advances up to MAX_RUNNING sequences together, and packs a recurrent layer's weights in panels of vectors.
#define UNIT_VECTORS VECTORS(CELL_WIDTH)
#define SCAN_VECTORS (CELL_GATES * ((UNIT_VECTORS + PANEL - 1) / PANEL * PANEL))
#endif

// Each thread has one workspace.
typedef struct {
    float gradient[PARAMETERS] ALIGNED;
    float squared_norm ALIGNED;  // of this thread's span of the gradient
    // The argument and the result of a generated function of one observation.
    float observations[PAD(FEATURES)] ALIGNED, masks[PAD(OPTIONS + 1)] ALIGNED, results[PAD(RESULTS)] ALIGNED;
    float scratch[SCRATCH] ALIGNED;       // the generated code's values that are not per-sample
    floatv rows[ROWS * COLUMNS] ALIGNED;  // and its activations and their gradients, for the current chunk
    floatv transposed[CHUNK * VECTORS(WIDEST)] ALIGNED;
#if STATE_SIZE
    float states[PAD(STATE_SIZE)] ALIGNED, next_states[PAD(STATE_SIZE)] ALIGNED;  // beside `observations` and `results`
    floatv scan_weights[PAD(CELL_WIDTH) * SCAN_VECTORS] ALIGNED, scan_bias[SCAN_VECTORS] ALIGNED;
    floatv scan_products[MAX_RUNNING][SCAN_VECTORS] ALIGNED;
#endif
} Workspace;

#if NORMALISES_OBSERVATIONS || NORMALISES_REWARDS
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
typedef double moment_t;  // in float32, a running mean stalls after a few million steps
#else
typedef long moment_t;
#endif

typedef struct {
    Settings settings ALIGNED;
    Optimiser optimisers[PHASES] ALIGNED;
    float constants[CONSTANTS] ALIGNED;  // every number in the agent's torch code
    float online[PARAMETERS] ALIGNED, target[PARAMETERS] ALIGNED;
    float first_moment[PARAMETERS] ALIGNED, second_moment[PARAMETERS] ALIGNED;
    Chunk batch[CHUNKS] ALIGNED;
    floatv kept[CHUNKS][KEPT_ROWS * COLUMNS] ALIGNED;  // what one stage of a loss leaves for a later one
    uint slots[CHUNKS * CHUNK] ALIGNED;                // the replay slots of a prioritized batch
    float td_errors[CHUNKS * CHUNK] ALIGNED;  // a prioritized batch's importance weights, and then its TD errors
#if HAS_INPUT_GRADIENT
    floatv input_gradients[CHUNKS][FEATURES * COLUMNS] ALIGNED;  // for the convolutional network in front
#endif
    int applies ALIGNED;  // false if the last loss was None

    moment_t observation_moments[3][FEATURES] ALIGNED, return_moments[3] ALIGNED;  // count, mean, variance
    moment_t running_returns[ENVS] ALIGNED;
    float shift[FEATURES] ALIGNED, scale[FEATURES] ALIGNED, reward_scale ALIGNED;

    float action_noise[ENVS][ACTION_SIZE] ALIGNED;
    float env_states[ENVS][6] ALIGNED;  // a compiled environment's state, and its episode's return and length
#if STATE_SIZE
    // The recurrent state that each environment's next action starts from, and the one that its last action led to.
    float states[ENVS][STATE_SIZE] ALIGNED, next_states[ENVS][STATE_SIZE] ALIGNED;
#endif

    Schedule schedules[MAX_SCHEDULES] ALIGNED;

    ThreadBarrier thread_barrier ALIGNED;
    Workspace workspaces[THREADS] ALIGNED;
} Memory;

STATIC_ASSERT(host_and_kernel_agree_on_memory, sizeof(Memory) == MEMORY_BYTES);

// Every work-item updates its own copy of the counters, so that none waits to read them.
typedef struct {
    ulong seed, steps[PHASES];         // `steps` counts each phase's optimiser steps
    ulong capacity, position, filled;  // of the ring buffer of transitions
    ulong rounds;                      // rollouts whose advantages have been computed
    ulong minibatches_taken;           // since the last insert
} Counters;

// Each phase's gradient norm comes first, and then an on-policy agent's explained variance.
#define EXPLAINED_VARIANCE PHASES
typedef struct {
    float sums[STATISTICS];
    uint counts[STATISTICS];
} Statistics;

INLINE void record_statistic(global Statistics *statistics, int statistic, float value) {
    statistics->sums[statistic] += value;
    statistics->counts[statistic]++;
}
