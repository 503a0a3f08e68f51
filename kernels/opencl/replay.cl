// A uniform replay. A slot is one row of ROW_SIZE floats, in the order of Batch's fields.

// The action follows the observation, so the two are a critic's input as they lie.
typedef struct {
    floatv observations[OBSERVATION_SIZE * COLUMNS];
    floatv actions[ACTION_SIZE * COLUMNS];
    floatv next_observations[OBSERVATION_SIZE * COLUMNS];
    floatv rewards[COLUMNS];
    floatv discounts[COLUMNS];
} Batch;

#define ROW_SIZE (2 * OBSERVATION_SIZE + ACTION_SIZE + 2)

BLOCK void replay_insert(Team team, global float *replay, uint slot, const global float *row) {
    SHARE(team, i, ROW_SIZE) replay[(size_t)slot * ROW_SIZE + i] = row[i];
    BARRIER();
}

BLOCK void replay_sample(Team team, const global float *replay, uint filled, ulong key, global Batch *batch) {
    KEEP_LOOP SHARE(team, sample, BATCH) {
        const global float *row = replay + (size_t)draw_below(key, sample, filled) * ROW_SIZE;
        for (int i = 0; i < ROW_SIZE; i++) ((global float *)batch)[i * PAD(BATCH) + sample] = row[i];
    }
    BARRIER();
}
