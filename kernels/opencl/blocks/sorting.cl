// Sorts the features of each sample in a chunk, by Batcher's merge exchange (Knuth, algorithm 5.2.2M). Its comparisons
// do not depend on the values, so all samples of a vector make them together.

// Leaves the lower value of each sample in low [COLUMNS], and the higher in high [COLUMNS]. NaN counts as the highest.
INLINE void order_pair(WorkGroup group, global floatv *low, global floatv *high) {
    PARALLEL_FOR(group, c, COLUMNS) {
        const floatv a = low[c], b = high[c];
        const intv swaps = a > b || a != a;
        low[c] = swaps ? b : a;
        high[c] = swaps ? a : b;
    }
}

// A lane keeps to its own columns, so this needs no barrier.
NOINLINE void merge_exchange(WorkGroup group, int count, bool descending, global floatv *x) {
    STAY_OUT_OF_LINE();
    int top = 1;
    while (2 * top < count) top *= 2;
    NO_UNROLL for (int p = top; p > 0; p /= 2)
        NO_UNROLL for (int q = top, r = 0, distance = p; distance > 0; distance = q - p, q /= 2, r = p)
            NO_UNROLL for (int i = 0; i < count - distance; i++) {
                if ((i & p) != r) continue;
                global floatv *first = x + i * COLUMNS, *second = first + distance * COLUMNS;
                order_pair(group, descending ? second : first, descending ? first : second);
            }
}

// Sorts x [lists][count][COLUMNS] in place, along its second axis.
INLINE void sort_features(WorkGroup group, int lists, int count, bool descending, global floatv *x) {
    NO_UNROLL for (int list = 0; list < lists; list++)
        merge_exchange(group, count, descending, x + list * count * COLUMNS);
    BARRIER();
}
