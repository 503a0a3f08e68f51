// What an agent keeps on its device. layout.py lists the same fields, and supplies the constants.
//
// In all of an agent's files, `m` is its Memory, `w` is a thread's Workspace, and `c` is a column of a chunk: VEC
// samples.
//   FEATURES     the size of an observation, without its action mask
//   ACTION_SIZE  the number of discrete choices, or of a box's dimensions
//   OPTIONS      the options of all discrete choices in total, or 0 for a box
//   ENVS         the number of environments
//   PHASES       the number of optimisers, which step in turn in each update

// An observation is its features and then its action mask. A stored transition is [TRANSITION_SIZE], in the order of
// `Transitions` in interfaces.py.
#define OBSERVATION_SIZE (FEATURES + (MASKED ? OPTIONS : 0))
enum {
    ACTION_OFFSET = OBSERVATION_SIZE,
    NEXT_OFFSET = ACTION_OFFSET + ACTION_SIZE,
    REWARD_OFFSET = NEXT_OFFSET + OBSERVATION_SIZE,
    DISCOUNT_OFFSET,
    CONTINUES_OFFSET,
    TRANSITION_SIZE
};

constant Dense ACTOR_DENSE[] = {ACTOR_LAYOUT};
#define ACTOR ((Mlp){ACTOR_LAYERS, ACTIVATION, ACTOR_DENSE, ACTOR_START})
#if CRITICS
constant Dense CRITIC_DENSE[] = {CRITIC_LAYOUT};
#define CRITIC(number) ((Mlp){CRITIC_LAYERS, ACTIVATION, CRITIC_DENSE, CRITIC_START + (number) * CRITIC_PARAMETERS})
#endif

// The parameters of phase 0 come first, and then those of phase 1.
INLINE Span parameters_of(int phase) {
    return phase ? (Span){PHASE_0_END / VEC, PARAMETERS / VEC} : (Span){0, PHASE_0_END / VEC};
}

typedef struct { float SETTING_NAMES; } Settings;
#define SCHEDULED(m, name, progress) \
    ((m)->settings.name + ((m)->settings.name##_last - (m)->settings.name) * (progress))

enum { STATISTIC_NAMES, STATISTICS };  // each phase's gradient norm comes first

// CHUNK samples of a batch. The actions follow the observations, so together they are a critic's input without a copy.
typedef struct {
    floatv observations[OBSERVATION_SIZE * COLUMNS];
    floatv actions[ACTION_SIZE * COLUMNS];
#if ON_POLICY
    floatv advantages[COLUMNS], returns[COLUMNS], values[COLUMNS], log_probabilities[COLUMNS];
#else
    floatv next_observations[OBSERVATION_SIZE * COLUMNS];
    floatv rewards[COLUMNS], discounts[COLUMNS], weights[COLUMNS];
#endif
} Chunk;

// Each thread has one workspace.
typedef struct {
    float gradient[PARAMETERS] ALIGNED;
    float phase_statistics[STATISTICS + 1] ALIGNED;                          // the last holds a bit for each one in use
    float squared_norm ALIGNED;                                              // of this thread's span of the gradient
    floatv actor[UNITS * COLUMNS] ALIGNED, critic[UNITS * COLUMNS] ALIGNED;  // activations
    floatv deltas[UNITS * COLUMNS] ALIGNED;                                  // gradients at the activations
    floatv transposed[CHUNK * VECTORS(WIDEST)] ALIGNED;
    floatv critic_input[(FEATURES + ACTION_SIZE) * COLUMNS] ALIGNED;
    floatv noise[PAD(ACTION_SIZE) * COLUMNS] ALIGNED;
    floatv action_gradient[ACTION_SIZE * COLUMNS] ALIGNED;         // of the minimum Q value
    floatv critic_action_gradient[ACTION_SIZE * COLUMNS] ALIGNED;  // of one critic's Q value
    floatv values[COLUMNS] ALIGNED, log_probabilities[COLUMNS] ALIGNED;
#if SDE
    float weight_variances[ACTION_SIZE * PAD(LATENT)] ALIGNED, noise_weights[ACTION_SIZE * PAD(LATENT)] ALIGNED;
    floatv variances[ACTION_SIZE * COLUMNS] ALIGNED;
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
    float online[PARAMETERS] ALIGNED, target[PARAMETERS] ALIGNED;
    float first_moment[PARAMETERS] ALIGNED, second_moment[PARAMETERS] ALIGNED;
    Chunk batch[CHUNKS] ALIGNED;
    uint slots[CHUNKS * CHUNK] ALIGNED;       // the replay slots of a prioritized batch
    float td_errors[CHUNKS * CHUNK] ALIGNED;  // a prioritized batch's importance weights, and then its TD errors
#if HAS_INPUT_GRADIENT
    float input_gradients[BATCH][FEATURES] ALIGNED;  // for the convolutional network in front
#endif

    moment_t observation_moments[3][FEATURES] ALIGNED, return_moments[3] ALIGNED;  // count, mean, variance
    moment_t running_returns[ENVS] ALIGNED;
    float shift[FEATURES] ALIGNED, scale[FEATURES] ALIGNED, reward_scale ALIGNED;

    float input[PAD(FEATURES)] ALIGNED, acting_activations[UNITS] ALIGNED;  // for one observation's forward pass
    float action_noise[ENVS][ACTION_SIZE] ALIGNED;
    float env_states[ENVS][6] ALIGNED;  // a compiled environment's state, and its episode's return and length

    ThreadBarrier thread_barrier ALIGNED;
    Workspace workspaces[THREADS] ALIGNED;
} Memory;

STATIC_ASSERT(host_and_kernel_agree_on_memory, sizeof(Memory) == MEMORY_BYTES);

// The weights at which a gradient is computed. A3C has no target network, and keeps a snapshot in its place.
#if SNAPSHOTS
#define WEIGHTS(m) ((m)->target)
#else
#define WEIGHTS(m) ((m)->online)
#endif

// Every work-item updates its own copy of the counters, so that none waits to read them.
typedef struct {
    ulong seed, steps[2];              // `steps` counts each phase's optimiser steps
    ulong capacity, position, filled;  // of the ring buffer of transitions
    ulong rounds;             // rollouts whose advantages have been computed
    ulong minibatches_taken;  // since the last insert
} Counters;

// The inputs of a loss, for one chunk.
typedef struct {
    const global Chunk *chunk;
    int first, count;  // the index of the chunk's first sample in the batch, and the batch's size
    bool accumulate;   // whether the gradient already holds an earlier chunk's
    ulong key;         // for the loss's random numbers
    float progress;
} LossContext;

// Returns the terms that the samples in column `c` add to the batch mean of x.
INLINE floatv mean_term(LossContext ctx, int c, floatv x) {
    return without_padding(x * (1.0f / ctx.count), ctx.first / VEC + c, ctx.count);
}

// Returns standard normal noise for one dimension of the actions in column `c`.
INLINE floatv loss_normals(LossContext ctx, int c, int dimension) {
    return random_normals(ctx.key, (ctx.first + c * VEC + VECTOR_INDICES) * ACTION_SIZE + dimension);
}

// After mlp_backward, stores the gradient at the network's inputs, if a convolutional network needs it.
INLINE void store_input_gradient(WorkGroup group, global Memory *m, global Workspace *w, Mlp net, LossContext ctx,
                                 bool accumulate) {
#if HAS_INPUT_GRADIENT
    mlp_input_gradient(group, net, WEIGHTS(m), w->deltas, 0, FEATURES, w->critic_input);
    PARALLEL_FOR(group, sample, ctx.count - ctx.first < CHUNK ? ctx.count - ctx.first : CHUNK) {
        global float *to = m->input_gradients[ctx.first + sample];
        for (int i = 0; i < FEATURES; i++)
            to[i] = ((global float *)w->critic_input)[i * CHUNK + sample] + (accumulate ? to[i] : 0.0f);
    }
    BARRIER();
#endif
}

INLINE void add_statistic(WorkGroup group, global Workspace *w, int statistic, floatv terms) {
    const float sum = group_sum(group, terms);
    if (group.lane == 0) {
        w->phase_statistics[statistic] += sum;
        w->phase_statistics[STATISTICS] = as_float(as_uint(w->phase_statistics[STATISTICS]) | 1u << statistic);
    }
    BARRIER();
}

INLINE float total_statistic(const global Memory *m, int statistic) {
    float total = 0.0f;
    for (int thread = 0; thread < THREADS; thread++) total += m->workspaces[thread].phase_statistics[statistic];
    return total;
}

typedef struct {
    float sums[STATISTICS];
    uint counts[STATISTICS];
} Statistics;

INLINE void record_statistic(global Statistics *statistics, int statistic, float value) {
    statistics->sums[statistic] += value;
    statistics->counts[statistic]++;
}
