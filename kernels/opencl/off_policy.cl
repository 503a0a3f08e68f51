// The fused loop. The algorithm's file, which comes before this one, supplies Memory, act, gradients,
// apply and update_target. One launch does whichever stages the order names, in this sequence.

enum { INSERT = 1, UPDATE_TARGET = 2, SAMPLE = 4, GRADIENTS = 8, APPLY = 16, ACT = 32 };

// What the host writes before a launch and reads after it. off_policy.py has the same layout.
typedef struct {
    ulong seed, step, updates_done;
    uint stages, updates, slot, filled;
    float learning_rate, exploration;
    float unused[4];  // aligns the observation for vector loads
    float observation[PAD(OBSERVATION_SIZE)];
    float transition[ROW_SIZE];
    float action[ACTION_SIZE];
    float statistics[STATISTICS];
} Order;

STATIC_ASSERT(host_and_kernel_agree_on_memory, sizeof(Memory) == 4 * (size_t)MEMORY_FLOATS);

kernel __attribute__((reqd_work_group_size(LANES, 1, 1)))
void advance(global Order *restrict order, global Memory *restrict memory, global float *restrict replay) {
    local float partial[LANES];
    const Team team = {LANES == 1 ? 0 : get_local_id(0), LANES, partial};
    const uint stages = order->stages, updates = order->updates;

    if (stages & INSERT) replay_insert(team, replay, order->slot, order->transition);
    if (stages & UPDATE_TARGET) update_target(team, memory);
    for (uint i = 0; i < updates; i++) {
        const ulong update = order->updates_done + i;
        if (stages & SAMPLE)
            replay_sample(team, replay, order->filled, draw_key(order->seed, STREAM_REPLAY, update), &memory->batch);
        if (stages & GRADIENTS) gradients(team, memory, order->statistics);
        if (stages & APPLY) apply(team, memory, order->learning_rate, update + 1, order->statistics);
    }
    if (stages & ACT) {
        const ulong key = draw_key(order->seed, STREAM_EXPLORATION, order->step);
        act(team, memory, order->observation, key, order->exploration, order->action);
    }
}
