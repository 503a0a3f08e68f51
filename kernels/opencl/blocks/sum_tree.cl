// A sum tree of priorities with fan-out 16, as in kernels/replay/sum_tree.py. A node's children are one vector, and one
// cache line.

// The header of the tree's buffer. Level 0 is the root. Level `depth` is the leaves, where both offsets are equal.
typedef struct {
    uint depth;
    float highest;              // the highest priority so far
    uint sums[15], lowest[15];  // where each level's sums and minima start, in floats from the header
} SumTree;

INLINE global float *tree_level(const global SumTree *tree, uint start) { return (global float *)tree + start; }

INLINE float16 children_of(const global SumTree *tree, uint start, uint node) {
    return ((const global float16 *)tree_level(tree, start))[node];
}

INLINE float sum_of_16(float16 x) {
    const float8 eight = x.lo + x.hi;
    const float4 four = eight.lo + eight.hi;
    return (four.s0 + four.s2) + (four.s1 + four.s3);
}

// Positive floats sort as their bits do. Subtracting one makes the zero of an empty node sort last.
INLINE float min_of_16(float16 x) {
    const uint16 bits = as_uint16(x) - 1;
    const uint8 eight = bits.lo < bits.hi ? bits.lo : bits.hi;
    const uint4 four = eight.lo < eight.hi ? eight.lo : eight.hi;
    const uint2 two = four.lo < four.hi ? four.lo : four.hi;
    return as_float((two.s0 < two.s1 ? two.s0 : two.s1) + 1);
}

// A parent is summed afresh from its children, because adding differences would drift.
INLINE void recompute_node(global SumTree *tree, int level, uint node) {
    tree_level(tree, tree->sums[level])[node] = sum_of_16(children_of(tree, tree->sums[level + 1], node));
    tree_level(tree, tree->lowest[level])[node] = min_of_16(children_of(tree, tree->lowest[level + 1], node));
}

// Gives the `count` slots from `first` the highest priority so far.
INLINE void tree_insert(WorkGroup group, global SumTree *tree, uint first, uint count) {
    if (group.lane == 0) {
        uint last = first + count - 1;
        for (uint slot = first; slot <= last; slot++) tree_level(tree, tree->sums[tree->depth])[slot] = tree->highest;
        for (int level = tree->depth - 1; level >= 0; level--) {
            first /= 16, last /= 16;
            for (uint node = first; node <= last; node++) recompute_node(tree, level, node);
        }
    }
    BARRIER();
}

// Sets the priorities of slots [count] from errors [PAD(count)], which it overwrites. If a slot appears twice, the
// later error wins.
INLINE void tree_update(WorkGroup group, global SumTree *tree, const global uint *slots, global float *errors,
                        int count, float alpha, float epsilon) {
    PARALLEL_FOR(group, v, VECTORS(count)) {
        const floatv priority = fabs(AS_VECTORS(errors)[v]) + epsilon;
        AS_VECTORS(errors)[v] = vector_pow(priority > 1e-15f ? clip(priority, 0.0f, 1e15f) : 1e-15f, alpha);
    }
    BARRIER();
    if (group.lane == 0) {
        float highest = tree->highest;
        for (int i = 0; i < count; i++) {
            tree_level(tree, tree->sums[tree->depth])[slots[i]] = errors[i];
            highest = errors[i] > highest ? errors[i] : highest;
        }
        tree->highest = highest;
        for (int level = tree->depth - 1; level >= 0; level--) {
            const int shift = 4 * (tree->depth - level);
            // A level with fewer nodes than there are slots is quicker to recompute whole.
            const uint nodes = (tree->sums[level + 2] - tree->sums[level + 1]) / 16;
            if (nodes < count) for (uint node = 0; node < nodes; node++) recompute_node(tree, level, node);
            else for (int i = 0; i < count; i++) recompute_node(tree, level, (ulong)slots[i] >> shift);
        }
    }
    BARRIER();
}

// Returns the first child at which the prefix sum exceeds `share` of the total. It never returns an empty child.
INLINE uint choose_child(float16 children, float share) {
    float16 x = children;
    x += (float16)(0.0f, x.s0, x.s1, x.s2, x.s3456, x.s789abcde);
    x += (float16)((float2)0.0f, x.s01, x.s2345, x.s6789abcd);
    x += (float16)((float4)0.0f, x.s0123, x.s456789ab);
    x += (float16)((float8)0.0f, x.lo);
    // Each prefix sum is rounded in its own order, so it can happen that none exceeds the share. The last child that is
    // not empty is then chosen.
    const int16 indices = vload16(0, IOTA);
    const int16 ranks = children > 0.0f ? (x > share * x.sf ? indices : 31 - indices) : 32;
    const int8 eight = ranks.lo < ranks.hi ? ranks.lo : ranks.hi;
    const int4 four = eight.lo < eight.hi ? eight.lo : eight.hi;
    const int2 two = four.lo < four.hi ? four.lo : four.hi;
    const int rank = two.s0 < two.s1 ? two.s0 : two.s1;
    return rank < 16 ? rank : (31 - rank) & 15;
}

// Fills slots [count] and their importance weights [PAD(count)]. All samples descend a level at a time, so that their
// cache misses overlap.
INLINE void tree_sample(WorkGroup group, const global SumTree *tree, ulong key, int count, float beta,
                        global uint *slots, global float *weights) {
    for (int level = 0; level < tree->depth; level++)
        PARALLEL_FOR(group, i, count) {
            const uint node = level ? slots[i] : 0;
            const float16 children = children_of(tree, tree->sums[level + 1], node);
            slots[i] = 16 * node + choose_child(children, random_uniform(key, level * count + i));
        }
    const float lowest = *tree_level(tree, tree->lowest[0]);
    PARALLEL_FOR(group, i, PAD(count))
        weights[i] = i < count ? tree_level(tree, tree->sums[tree->depth])[slots[i]] : lowest;
    BARRIER();
    PARALLEL_FOR(group, v, VECTORS(count)) AS_VECTORS(weights)[v] = vector_pow(lowest / AS_VECTORS(weights)[v], beta);
    BARRIER();
}
