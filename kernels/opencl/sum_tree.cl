// Priorities in a tree of fan-out 16, as in sum_tree.py. A node's children are one vector, and one cache line.

// The head of the tree's buffer. Level 0 is the root, and level `depth` the leaves, where both offsets are the same.
typedef struct {
    uint depth;
    float highest;
    uint sums[15], lowest[15];  // where each level starts, in floats from the head
} Tree;

BLOCK global float *level_of(const global Tree *tree, uint start) { return (global float *)tree + start; }

BLOCK float16 children_of(const global Tree *tree, uint start, uint node) {
    return ((const global float16 *)level_of(tree, start))[node];
}

BLOCK float sum_of_16(float16 x) {
    const float8 eight = x.lo + x.hi;
    const float4 four = eight.lo + eight.hi;
    return (four.s0 + four.s2) + (four.s1 + four.s3);
}

// Positive floats sort as their bits do. Less one, the zero of an empty node sorts last.
BLOCK float lowest_of_16(float16 x) {
    const uint16 bits = as_uint16(x) - 1;
    const uint8 eight = bits.lo < bits.hi ? bits.lo : bits.hi;
    const uint4 four = eight.lo < eight.hi ? eight.lo : eight.hi;
    const uint2 two = four.lo < four.hi ? four.lo : four.hi;
    return as_float((two.s0 < two.s1 ? two.s0 : two.s1) + 1);
}

// Parents are summed afresh: adding differences would drift.
BLOCK void mend_node(global Tree *tree, int level, uint node) {
    level_of(tree, tree->sums[level])[node] = sum_of_16(children_of(tree, tree->sums[level + 1], node));
    level_of(tree, tree->lowest[level])[node] = lowest_of_16(children_of(tree, tree->lowest[level + 1], node));
}

// The slots from `first` get the highest priority so far.
BLOCK void tree_insert(Team team, global Tree *tree, uint first, uint count) {
    if (team.lane == 0) {
        uint last = first + count - 1;
        for (uint slot = first; slot <= last; slot++) level_of(tree, tree->sums[tree->depth])[slot] = tree->highest;
        for (int level = tree->depth - 1; level >= 0; level--) {
            first /= 16, last /= 16;
            for (uint node = first; node <= last; node++) mend_node(tree, level, node);
        }
    }
    BARRIER();
}

// errors [PAD(count)] is overwritten. Where a slot comes twice, the later wins.
BLOCK void tree_update(Team team, global Tree *tree, const global uint *slots, global float *errors, int count,
                       float alpha, float epsilon) {
    SHARE(team, v, VECTORS(count)) {
        const floatv priority = fabs(AS_VECTORS(errors)[v]) + epsilon;
        AS_VECTORS(errors)[v] = vector_pow(priority > 1e-15f ? clip(priority, 0.0f, 1e15f) : 1e-15f, alpha);
    }
    BARRIER();
    if (team.lane == 0) {
        float highest = tree->highest;
        for (int i = 0; i < count; i++) {
            level_of(tree, tree->sums[tree->depth])[slots[i]] = errors[i];
            highest = errors[i] > highest ? errors[i] : highest;
        }
        tree->highest = highest;
        for (int level = tree->depth - 1; level >= 0; level--) {
            const int shift = 4 * (tree->depth - level);
            // A level of fewer nodes than there are slots is quicker to mend whole.
            const uint nodes = (tree->sums[level + 2] - tree->sums[level + 1]) / 16;
            if (nodes < count) for (uint node = 0; node < nodes; node++) mend_node(tree, level, node);
            else for (int i = 0; i < count; i++) mend_node(tree, level, (ulong)slots[i] >> shift);
        }
    }
    BARRIER();
}

// The first child at which the running sum passes that share of the total. It is never an empty one.
BLOCK uint choose_child(float16 children, float share) {
    float16 x = children;
    x += (float16)(0.0f, x.s0, x.s1, x.s2, x.s3456, x.s789abcde);
    x += (float16)((float2)0.0f, x.s01, x.s2345, x.s6789abcd);
    x += (float16)((float4)0.0f, x.s0123, x.s456789ab);
    x += (float16)((float8)0.0f, x.lo);
    // Each running sum is rounded in its own order, so none may pass. The last child that is not empty then serves.
    const int16 places = vload16(0, COUNTING);
    const int16 ranks = children > 0.0f ? (x > share * x.sf ? places : 31 - places) : 32;
    const int8 eight = ranks.lo < ranks.hi ? ranks.lo : ranks.hi;
    const int4 four = eight.lo < eight.hi ? eight.lo : eight.hi;
    const int2 two = four.lo < four.hi ? four.lo : four.hi;
    const int rank = two.s0 < two.s1 ? two.s0 : two.s1;
    return rank < 16 ? rank : (31 - rank) & 15;
}

// Fills slots [count] and weights [PAD(count)]. A level at a time, so that the cache misses overlap.
BLOCK void tree_sample(Team team, const global Tree *tree, ulong key, int count, float beta, global uint *slots,
                       global float *weights) {
    for (int level = 0; level < tree->depth; level++)
        SHARE(team, i, count) {
            const uint node = level ? slots[i] : 0;
            const float16 children = children_of(tree, tree->sums[level + 1], node);
            slots[i] = 16 * node + choose_child(children, draw_uniform(key, level * count + i));
        }
    const float lowest = *level_of(tree, tree->lowest[0]);
    SHARE(team, i, PAD(count)) weights[i] = i < count ? level_of(tree, tree->sums[tree->depth])[slots[i]] : lowest;
    BARRIER();
    SHARE(team, v, VECTORS(count)) AS_VECTORS(weights)[v] = vector_pow(lowest / AS_VECTORS(weights)[v], beta);
    BARRIER();
}
