// The sum tree as a kernel of its own, for a replay that is apart from its learner.

enum { INSERT, UPDATE, SAMPLE };

// sum_tree.py has the same layout.
typedef struct {
    ulong seed, counter;
    uint action, first, count;
    float exponent, epsilon;
    uint slots[MOST] ALIGNED;
    float values[MOST] ALIGNED;  // errors in, or weights out
} Request;

kernel __attribute__((reqd_work_group_size(LANES, 1, 1)))
void serve(global Request *restrict request, global Tree *restrict tree) {
    const Team team = {LANES == 1 ? 0 : get_local_id(0), 0, 0};
    if (request->action == INSERT && request->count) tree_insert(team, tree, request->first, request->count);
    if (request->action == UPDATE)
        tree_update(team, tree, request->slots, request->values, request->count, request->exponent, request->epsilon);
    if (request->action == SAMPLE)
        tree_sample(team, tree, draw_key(request->seed, STREAM_REPLAY, request->counter), request->count,
                    request->exponent, request->slots, request->values);
}
