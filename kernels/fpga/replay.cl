// The replay manager: sum_tree.cl's tree, and the rows, in the board's memory.
//
// A group of samples is on the chip, and goes through the tree a level at a time. Within a level none waits for
// another, so the loop takes one a cycle however slow the memory is.

enum { INSERT, UPDATE, UPDATE_FROM_LEARNER, SAMPLE, GATHER };

BLOCK void sample_group(const global Tree *tree, ulong key, int first, int group, int count, float beta,
                        uint nodes[MOST_BATCH], global uint *slots, global float *weights) {
    for (int level = 0; level < tree->depth; level++)
        PIPELINE for (int i = 0; i < group; i++) {
            const uint node = level ? nodes[i] : 0;
            const float share = draw_uniform(key, level * count + first + i);
            nodes[i] = 16 * node + choose_child(children_of(tree, tree->sums[level + 1], node), share);
        }
    const float lowest = *level_of(tree, tree->lowest[0]);
    PIPELINE for (int i = 0; i < group; i++) {
        slots[first + i] = nodes[i];
        weights[first + i] = powr(lowest / level_of(tree, tree->sums[tree->depth])[nodes[i]], beta);
    }
}

// Where a slot comes twice, the later wins.
BLOCK void update_group(global Tree *tree, bool is_fed, int group, float alpha, float epsilon, uint nodes[MOST_BATCH],
                        const global uint *slots, const global float *errors) {
    float highest = tree->highest;
    for (int i = 0; i < group; i++) {
        float error = errors[i];
#if FEEDS_TREE
        if (is_fed) RECEIVE(td_errors, error);
#endif
        const float leaf = powr(fmin(fmax(fabs(error) + epsilon, 1e-15f), 1e15f), alpha);
        level_of(tree, tree->sums[tree->depth])[nodes[i] = slots[i]] = leaf;
        highest = fmax(highest, leaf);
    }
    tree->highest = highest;
    for (int level = tree->depth - 1; level >= 0; level--)
        PIPELINE for (int i = 0; i < group; i++) mend_node(tree, level, nodes[i] /= 16);
}

// `values` are errors in, or weights out. For GATHER, `store` is rows of `first` vectors, and they go to `values`.
UNIT manage_replay(global float16 *restrict store, global uint *restrict slots, global float *restrict values, int action,
                   uint first, int count, ulong seed, ulong counter, float exponent, float epsilon) {
    global Tree *tree = (global Tree *)store;
    uint nodes[MOST_BATCH];
    if (action == INSERT) tree_insert((Team){0, 0, 0, 0}, tree, first, count);
    else for (int done = 0; done < count; done += MOST_BATCH) {
        const int group = min(MOST_BATCH, count - done);
        if (action == SAMPLE)
            sample_group(tree, draw_key(seed, STREAM_REPLAY, counter), done, group, count, exponent, nodes, slots, values);
        else if (action != GATHER)
            update_group(tree, action == UPDATE_FROM_LEARNER, group, exponent, epsilon, nodes, slots + done, values + done);
        else for (int i = done; i < done + group; i++)
            PIPELINE for (uint v = 0; v < first; v++) AS_VECTORS(values)[(ulong)i * first + v] = store[(ulong)slots[i] * first + v];
    }
}
