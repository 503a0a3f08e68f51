// What differs between the makers' compilers, the channels between units, and the steps that a unit follows.

#ifdef FOR_AMD
#define UNIT kernel __attribute__((reqd_work_group_size(1, 1, 1))) void
#define CHANNEL(type, name, places) pipe type name __attribute__((xcl_reqd_pipe_depth(places)))
#define SEND(name, value) write_pipe_block(name, &(value))
#define RECEIVE(name, value) read_pipe_block(name, &(value))
#define PIPELINE __attribute__((xcl_pipeline_loop(1)))
#else
#pragma OPENCL EXTENSION cl_intel_channels : enable
#define UNIT kernel __attribute__((max_global_work_dim(0))) void
#define CHANNEL(type, name, places) channel type name __attribute__((depth(places)))
#define SEND(name, value) write_channel_intel(name, value)
#define RECEIVE(name, value) value = read_channel_intel(name)
#define PIPELINE _Pragma("ivdep")  // for a loop in which no turn reads what another wrote
#endif

#define SERVES_CRITICS (SERVES_DDPG || SERVES_SAC)
#define SERVES_OFF_POLICY (SERVES_DQN || SERVES_CRITICS)
#define HAS_LEARNER (SERVES_A3C || SERVES_OFF_POLICY)
#define FEEDS_TREE (SERVES_OFF_POLICY && SERVES_REPLAY)

// Each has one place that sends, and one that receives.
#if HAS_LEARNER
CHANNEL(float16, gradient_rows, GRADIENT_DEPTH);  // from the training unit to the optimiser, in the weights' order
#endif
#if FEEDS_TREE
CHANNEL(float, td_errors, MOST_BATCH);  // from the training unit to the replay manager
#endif

// steps.py has the same names and layouts. Places and sizes count vectors of 16 floats.
enum {
    FORWARD, BACKWARD, GRADIENT, COPIED_GRADIENT, UNPACK, SPREAD, ACTOR_CRITIC_LOSS, PICK_ACTIONS, AIM_AT_Q, Q_LOSS,
    SQUASH, AIM_AT_CRITICS, CRITICS_LOSS, JUDGE, UNSQUASH
};

typedef struct { int start, pitch; } Matrix;
typedef struct { int height, width, vectors; } Grid;

// A dense layer is a convolution on a grid of one place.
typedef struct {
    int action;
    Matrix before, after;  // a layer's inputs, and its outputs or their slopes
    Matrix slopes;         // of the inputs, for BACKWARD
    Grid in, out;
    int window, shift;     // the stride is 1 << shift
    int weights;
    int activation;        // of the outputs for FORWARD, and of the inputs for BACKWARD
    int adds;              // BACKWARD adds to the slopes that another layer left
} Step;

#define ROW(matrix, row) ((matrix).start + (row) * (matrix).pitch)
#define CELL(matrix, row, column) ((global float *)memory)[16 * ROW(matrix, row) + (column)]

// So that the host can hold a manifest against what was really compiled.
UNIT identify(global ulong *restrict answer) { *answer = IDENTITY_WORD; }
