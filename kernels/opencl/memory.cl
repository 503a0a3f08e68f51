// What an agent keeps on its device. layout.py lists the same fields, and supplies the constants.

// An observation is its features and then its action mask. A stored row is laid out as `Transitions`.
#define OBSERVATION_SIZE (FEATURES + (MASKED ? OPTIONS : 0))
enum { ROW_ACTION = OBSERVATION_SIZE, ROW_NEXT = ROW_ACTION + ACTION_SIZE, ROW_REWARD = ROW_NEXT + OBSERVATION_SIZE,
       ROW_DISCOUNT, ROW_CONTINUES, ROW_SIZE };

constant Dense ACTOR_DENSE[] = {ACTOR_LAYOUT};
#define ACTOR ((Mlp){ACTOR_LAYERS, ACTIVATION, ACTOR_DENSE, ACTOR_START})
#if CRITICS
constant Dense CRITIC_DENSE[] = {CRITIC_LAYOUT};
#define CRITIC(number) ((Mlp){CRITIC_LAYERS, ACTIVATION, CRITIC_DENSE, CRITIC_START + (number) * CRITIC_PARAMETERS})
#endif

// The parameters of phase 0 come first, and then those of phase 1.
BLOCK Span parameters_of(int phase) {
    return phase ? (Span){PHASE_0_END / VEC, PARAMETERS / VEC} : (Span){0, PHASE_0_END / VEC};
}

typedef struct { float SETTING_NAMES; } Settings;
#define SCHEDULED(m, name, progress) \
    ((m)->settings.name + ((m)->settings.name##_last - (m)->settings.name) * (progress))

enum { STATISTIC_NAMES, STATISTICS };  // the first are each phase's gradient norm

// CHUNK samples of a batch. The action follows the observation, so the two are a critic's input as they lie.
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

// Each thread's own.
typedef struct {
    float gradient[PARAMETERS] ALIGNED;
    float tallies[STATISTICS + 1] ALIGNED;  // of this phase; the last holds a bit for each that is in use
    float squares ALIGNED;
    floatv actor[UNITS * COLUMNS] ALIGNED, critic[UNITS * COLUMNS] ALIGNED;  // activations
    floatv deltas[UNITS * COLUMNS] ALIGNED;
    floatv turned[CHUNK * VECTORS(WIDEST)] ALIGNED;
    floatv critic_input[(FEATURES + ACTION_SIZE) * COLUMNS] ALIGNED;
    floatv noise[PAD(ACTION_SIZE) * COLUMNS] ALIGNED;
    floatv action_gradient[ACTION_SIZE * COLUMNS] ALIGNED, candidate[ACTION_SIZE * COLUMNS] ALIGNED;
    floatv values[COLUMNS] ALIGNED, log_probabilities[COLUMNS] ALIGNED;
#if SDE
    float weight_variances[ACTION_SIZE * PAD(LATENT)] ALIGNED, noise_weights[ACTION_SIZE * PAD(LATENT)] ALIGNED;
    floatv variances[ACTION_SIZE * COLUMNS] ALIGNED;
#endif
} Workspace;

#if NORMALISES_OBSERVATIONS || NORMALISES_REWARDS
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
typedef double wide;  // in float32, a running mean stalls after a few million steps
#else
typedef long wide;
#endif

typedef struct {
    Settings settings ALIGNED;
    float online[PARAMETERS] ALIGNED, target[PARAMETERS] ALIGNED;
    float first_moment[PARAMETERS] ALIGNED, second_moment[PARAMETERS] ALIGNED;
    Chunk batch[CHUNKS] ALIGNED;
    uint slots[CHUNKS * CHUNK] ALIGNED;
    float errors[CHUNKS * CHUNK] ALIGNED;  // a prioritized sample's weights, and then its TD errors
#if FED
    float input_gradients[BATCH][FEATURES] ALIGNED;  // for the network before these
#endif

    wide observation_moments[3][FEATURES] ALIGNED, return_moments[3] ALIGNED;  // count, mean, variance
    wide running_returns[ENVS] ALIGNED;
    float shift[FEATURES] ALIGNED, scale[FEATURES] ALIGNED, reward_scale ALIGNED;

    float input[PAD(FEATURES)] ALIGNED, acting[UNITS] ALIGNED;
    float action_noise[ENVS][ACTION_SIZE] ALIGNED;
    float worlds[ENVS][6] ALIGNED;  // an in-kernel environment's state, return and length

    Gate gate ALIGNED;
    Workspace workspaces[THREADS] ALIGNED;
} Memory;

STATIC_ASSERT(host_and_kernel_agree_on_memory, sizeof(Memory) == MEMORY_BYTES);

// The weights at which a gradient is taken. A3C's are a snapshot, in the place of the target that it lacks.
#if SNAPSHOTS
#define WEIGHTS(m) ((m)->target)
#else
#define WEIGHTS(m) ((m)->online)
#endif

// Every work-item keeps its own copy in step, so none waits to read them.
typedef struct {
    ulong seed, steps[2];
    ulong capacity, position, filled;
    ulong rounds, taken;  // rollouts that have been estimated, and minibatches of this one
} Counters;

// What a loss is given.
typedef struct {
    const global Chunk *chunk;
    int first, count;  // the chunk's place in the batch, and the batch's size
    bool adds;         // whether the gradient holds an earlier chunk's already
    ulong key;         // for its noise
    float progress;
} Piece;

// Column `c` of a piece, as each sample's part of the batch's mean.
BLOCK floatv of_mean(Piece piece, int c, floatv x) {
    return without_padding(x * (1.0f / piece.count), piece.first / VEC + c, piece.count);
}

// Standard normal noise for one dimension of the actions in column `c`.
BLOCK floatv piece_normals(Piece piece, int c, int dimension) {
    return draw_normals(piece.key, (piece.first + c * VEC + PLACES) * ACTION_SIZE + dimension);
}

// After mlp_backward: leaves the gradient at the network's inputs, or adds it, if another network feeds it.
BLOCK void pass_back(Team team, global Memory *m, global Workspace *w, Mlp net, Piece piece, bool adds) {
#if FED
    mlp_input_gradient(team, net, WEIGHTS(m), w->deltas, 0, FEATURES, w->critic_input);
    SHARE(team, sample, piece.count - piece.first < CHUNK ? piece.count - piece.first : CHUNK) {
        global float *to = m->input_gradients[piece.first + sample];
        for (int i = 0; i < FEATURES; i++)
            to[i] = ((global float *)w->critic_input)[i * CHUNK + sample] + (adds ? to[i] : 0.0f);
    }
    BARRIER();
#endif
}

BLOCK void tally(Team team, global Workspace *w, int statistic, floatv parts) {
    const float sum = team_sum(team, parts);
    if (team.lane == 0) {
        w->tallies[statistic] += sum;
        w->tallies[STATISTICS] = as_float(as_uint(w->tallies[STATISTICS]) | 1u << statistic);
    }
    BARRIER();
}

BLOCK float tallied(const global Memory *m, int statistic) {
    float total = 0.0f;
    for (int thread = 0; thread < THREADS; thread++) total += m->workspaces[thread].tallies[statistic];
    return total;
}

typedef struct {
    float sums[STATISTICS];
    uint counts[STATISTICS];
} Statistics;

BLOCK void record(global Statistics *statistics, int statistic, float value) {
    statistics->sums[statistic] += value;
    statistics->counts[statistic]++;
}
