// What differs between the vendors' compilers, the channels between compute units, and the instructions that a unit
// runs.

#ifdef FOR_AMD
#define COMPUTE_UNIT kernel __attribute__((reqd_work_group_size(1, 1, 1))) void
#define CHANNEL(type, name, capacity) pipe type name __attribute__((xcl_reqd_pipe_depth(capacity)))
#define SEND(name, value) write_pipe_block(name, &(value))
#define RECEIVE(name, value) read_pipe_block(name, &(value))
#define PIPELINE __attribute__((xcl_pipeline_loop(1)))
#else
#pragma OPENCL EXTENSION cl_intel_channels : enable
#define COMPUTE_UNIT kernel __attribute__((max_global_work_dim(0))) void
#define CHANNEL(type, name, capacity) channel type name __attribute__((depth(capacity)))
#define SEND(name, value) write_channel_intel(name, value)
#define RECEIVE(name, value) value = read_channel_intel(name)
#define PIPELINE _Pragma("ivdep")  // for a loop in which no iteration reads what another wrote
#endif

#define SERVES_CRITICS (SERVES_DDPG || SERVES_SAC)
#define SERVES_OFF_POLICY (SERVES_DQN || SERVES_CRITICS)
#define HAS_LEARNER (SERVES_A3C || SERVES_OFF_POLICY)
#define FEEDS_TREE (SERVES_OFF_POLICY && SERVES_REPLAY)

// Each channel has one call site that sends, and one that receives.
#if HAS_LEARNER
CHANNEL(float16, gradient_rows, GRADIENT_DEPTH);  // from the training unit to the optimiser, in the weights' order
#endif
#if FEEDS_TREE
CHANNEL(float, td_errors, MAX_BATCH);  // from the training unit to the replay manager
#endif

// instructions.py has the same opcodes and structs. Offsets and sizes count vectors of 16 floats.
enum {
    FORWARD, BACKWARD, GRADIENT, COPIED_GRADIENT, UNPACK, BROADCAST, ACTOR_CRITIC_LOSS, GREEDY_ACTIONS, Q_TARGETS,
    Q_LOSS, SQUASH, CRITIC_TARGETS, CRITIC_LOSS, ACTOR_LOSS, SQUASH_BACKWARD
};

// Row r of a matrix starts at vector start + r * pitch of the unit's memory.
typedef struct { int start, pitch; } Matrix;
typedef struct { int height, width, vectors; } FeatureGrid;

// A dense layer is a convolution on a 1 by 1 grid.
typedef struct {
    int opcode;
    Matrix inputs, outputs;  // a layer's inputs, and its outputs or their gradients
    Matrix input_grads;      // for BACKWARD
    FeatureGrid input_grid, output_grid;
    int window, log2_stride;
    int weights;      // the layer's first row
    int activation;   // of the outputs for FORWARD, and of the inputs for BACKWARD
    int accumulates;  // whether BACKWARD adds to the gradients that another layer left
} Instruction;

#define ROW(matrix, row) ((matrix).start + (row) * (matrix).pitch)
#define ELEMENT(matrix, row, column) ((global float *)memory)[16 * ROW(matrix, row) + (column)]

// The host compares this answer with the manifest, to check what was really compiled.
COMPUTE_UNIT identify(global ulong *restrict answer) { *answer = IDENTITY_WORD; }
