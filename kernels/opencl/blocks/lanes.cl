// Work is spread over the LANES work-items of a work-group, and over the VEC floats of a vector.
//
// On a CPU a work-group has one lane, and BARRIER() costs nothing. All lanes of a group call a building block together,
// and the block ends with a barrier.

#define INLINE static inline __attribute__((always_inline))
#define NOINLINE static __attribute__((noinline))  // for a large function with many callers
#define UNROLL _Pragma("unroll")
// Unrolls a loop whose count is a constant only after inlining. If the compiler is asked to unroll a loop of unknown
// length, it makes eight copies of the body, and the build takes minutes.
#define UNROLL_UP_TO(i, count, limit) UNROLL for (int i = 0; i < (limit); i++) if (i < (count))
#define NO_UNROLL _Pragma("nounroll")
#define PASTE_(a, b) a##b
#define PASTE(a, b) PASTE_(a, b)
#define ALIGNED __attribute__((aligned(64)))
#define STATIC_ASSERT(name, condition) typedef char name[(condition) ? 1 : -1]

#if LANES == 1
#define BARRIER()
#else
#define BARRIER() barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
#endif

typedef struct {
    int lane;
    local float *partial;  // [LANES], scratch for group_sum
    int id;                // which of the THREADS work-groups this is
    int count;             // the number of work-groups in this launch; only staged_loop.cl sets it
} WorkGroup;

// A loop from 0 to `count`, whose iterations are divided among the lanes.
#define PARALLEL_FOR(group, i, count) for (int i = LANES == 1 ? 0 : (group).lane; i < (count); i += LANES)

typedef PASTE(float, VEC) floatv;
typedef PASTE(int, VEC) intv;

#define VECTORS(floats) (((floats) + VEC - 1) / VEC)
#define PAD(floats) (VECTORS(floats) * VEC)
#define AS_VECTORS(pointer) ((global floatv *)(pointer))

constant int IOTA[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};

// The vector (0, 1, ..., VEC - 1).
#define VECTOR_INDICES PASTE(vload, VEC)(0, IOTA)

// Zeroes the padding in `x`, which is vector `v` of a padded array of `count` floats.
INLINE floatv without_padding(floatv x, int v, int count) { return v * VEC + VECTOR_INDICES < count ? x : 0.0f; }

// The elements are listed one by one because that compiles to one shuffle, where (a.even, b.even) takes three.
#define EVENS4(x) x.s0, x.s2
#define EVENS8(x) EVENS4(x), x.s4, x.s6
#define EVENS16(x) EVENS8(x), x.s8, x.sa, x.sc, x.se
#define ODDS4(x) x.s1, x.s3
#define ODDS8(x) ODDS4(x), x.s5, x.s7
#define ODDS16(x) ODDS8(x), x.s9, x.sb, x.sd, x.sf

INLINE floatv evens(floatv a, floatv b) { return (floatv)(PASTE(EVENS, VEC)(a), PASTE(EVENS, VEC)(b)); }
INLINE floatv odds(floatv a, floatv b) { return (floatv)(PASTE(ODDS, VEC)(a), PASTE(ODDS, VEC)(b)); }

// Returns the vector whose element i is the sum of x[i]. Overwrites x.
INLINE floatv sum_each(floatv x[VEC]) {
    UNROLL for (int left = VEC / 2; left > 0; left /= 2)
        UNROLL for (int i = 0; i < VEC / 2; i++)
            if (i < left) x[i] = evens(x[2 * i], x[2 * i + 1]) + odds(x[2 * i], x[2 * i + 1]);
    return x[0];
}

// Transposes x [VEC][VEC]. Each round rotates the bits of an element's index by one, so log2(VEC) rounds swap its row
// and column.
INLINE void transpose_square(floatv x[VEC]) {
    floatv y[VEC];
    UNROLL for (int round = 1; round < VEC; round *= 2) {
        UNROLL for (int i = 0; i < VEC / 2; i++) {
            y[i] = evens(x[2 * i], x[2 * i + 1]);
            y[i + VEC / 2] = odds(x[2 * i], x[2 * i + 1]);
        }
        UNROLL for (int i = 0; i < VEC; i++) x[i] = y[i];
    }
}

INLINE float vector_sum(floatv x) {
    UNROLL for (int left = VEC; left > 1; left /= 2) x = evens(x, x) + odds(x, x);
    return x.s0;
}

// Returns the sum over all elements of all lanes, to every lane.
INLINE float group_sum(WorkGroup group, floatv x) {
#if LANES == 1
    return vector_sum(x);
#else
    group.partial[group.lane] = vector_sum(x);
    BARRIER();
    float total = 0.0f;
    for (int lane = 0; lane < LANES; lane++) total += group.partial[lane];
    BARRIER();
    return total;
#endif
}
