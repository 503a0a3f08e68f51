// The replay manager: the tree of sum_tree.cl, and the transitions, in the board's memory.
//
// A group of samples is held on the chip, and descends the tree a level at a time. Within a level no sample depends on
// another, so the loop takes one a cycle, however slow the memory is.

enum { INSERT, UPDATE, UPDATE_FROM_LEARNER, SAMPLE, GATHER };

INLINE void sample_group(const global SumTree *tree, ulong key, int first, int group_size, int count, float beta,
                         uint nodes[MAX_BATCH], global uint *slots, global float *weights) {
    for (int level = 0; level < tree->depth; level++)
        PIPELINE for (int i = 0; i < group_size; i++) {
            const uint node = level ? nodes[i] : 0;
            const float share = random_uniform(key, level * count + first + i);
            nodes[i] = 16 * node + choose_child(children_of(tree, tree->sums[level + 1], node), share);
        }
    const float lowest = *tree_level(tree, tree->lowest[0]);
    PIPELINE for (int i = 0; i < group_size; i++) {
        slots[first + i] = nodes[i];
        weights[first + i] = powr(lowest / tree_level(tree, tree->sums[tree->depth])[nodes[i]], beta);
    }
}

// If a slot appears twice, the later error wins.
INLINE void update_group(global SumTree *tree, bool from_learner, int group_size, float alpha, float epsilon,
                         uint nodes[MAX_BATCH], const global uint *slots, const global float *errors) {
    float highest = tree->highest;
    for (int i = 0; i < group_size; i++) {
        float error = errors[i];
#if FEEDS_TREE
        if (from_learner) RECEIVE(td_errors, error);
#endif
        const float leaf = powr(fmin(fmax(fabs(error) + epsilon, 1e-15f), 1e15f), alpha);
        tree_level(tree, tree->sums[tree->depth])[nodes[i] = slots[i]] = leaf;
        highest = fmax(highest, leaf);
    }
    tree->highest = highest;
    for (int level = tree->depth - 1; level >= 0; level--)
        PIPELINE for (int i = 0; i < group_size; i++) recompute_node(tree, level, nodes[i] /= 16);
}

// `slots` is [count]. `values` is [count]: TD errors in, or importance weights out. For GATHER, `store` is the
// transitions, [capacity][first] vectors, and `values` receives [count][first] vectors.
COMPUTE_UNIT manage_replay(global float16 *restrict store, global uint *restrict slots, global float *restrict values,
                           int operation, uint first, int count, ulong seed, ulong counter, float exponent,
                           float epsilon) {
    global SumTree *tree = (global SumTree *)store;
    uint nodes[MAX_BATCH];
    if (operation == INSERT) tree_insert((WorkGroup){0, 0, 0, 0}, tree, first, count);
    else for (int done = 0; done < count; done += MAX_BATCH) {
        const int group_size = min(MAX_BATCH, count - done);
        if (operation == SAMPLE)
            sample_group(tree, random_key(seed, STREAM_REPLAY, counter), done, group_size, count, exponent, nodes,
                         slots, values);
        else if (operation != GATHER)
            update_group(tree, operation == UPDATE_FROM_LEARNER, group_size, exponent, epsilon, nodes, slots + done,
                         values + done);
        else for (int i = done; i < done + group_size; i++)
            PIPELINE for (uint v = 0; v < first; v++)
                AS_VECTORS(values)[(ulong)i * first + v] = store[(ulong)slots[i] * first + v];
    }
}
