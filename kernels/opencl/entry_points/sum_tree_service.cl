// The sum tree as a kernel of its own, for a replay that is not on its learner's device.

enum { INSERT, UPDATE, SAMPLE };

// sum_tree.py has the same layout.
typedef struct {
    ulong seed, counter;
    uint operation, first, count;
    float exponent, epsilon;
    uint slots[MAX_SLOTS] ALIGNED;
    float values[MAX_SLOTS] ALIGNED;  // TD errors in, or importance weights out
} Request;

kernel __attribute__((reqd_work_group_size(LANES, 1, 1)))
void sum_tree_service(global Request *restrict request, global SumTree *restrict tree) {
    const WorkGroup group = {LANES == 1 ? 0 : get_local_id(0), 0, 0};
    if (request->operation == INSERT && request->count) tree_insert(group, tree, request->first, request->count);
    if (request->operation == UPDATE)
        tree_update(group, tree, request->slots, request->values, request->count, request->exponent, request->epsilon);
    if (request->operation == SAMPLE)
        tree_sample(group, tree, random_key(request->seed, STREAM_REPLAY, request->counter), request->count,
                    request->exponent, request->slots, request->values);
}
