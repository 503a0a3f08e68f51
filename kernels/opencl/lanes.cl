// How work is spread: over the LANES work-items of a team, and the VEC floats of a vector.
//
// On a CPU a team is one work-item, and the barrier costs nothing. On a GPU it is a work-group.
// Every block is called by the whole team, and ends with a barrier.

#define BLOCK static inline __attribute__((always_inline))
#define ROUTINE static __attribute__((noinline))  // a large block with many callers, compiled once
#define UNROLL _Pragma("unroll")
// For a count that is a constant only once the block is inlined. Asked to unroll a loop of unknown
// length, the compiler makes eight copies of it, and the build takes minutes.
#define UNROLL_UP_TO(i, count, most) UNROLL for (int i = 0; i < (most); i++) if (i < (count))
#define KEEP_LOOP _Pragma("nounroll")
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
    local float *partial;  // [LANES], for sums over the team
    int thread;            // which of THREADS teams this is; threads.cl has their barrier
    int threads;           // in wide.cl, how many this launch has
} Team;

#define SHARE(team, i, count) for (int i = LANES == 1 ? 0 : (team).lane; i < (count); i += LANES)

typedef PASTE(float, VEC) floatv;
typedef PASTE(int, VEC) intv;

#define VECTORS(floats) (((floats) + VEC - 1) / VEC)
#define PAD(floats) (VECTORS(floats) * VEC)
#define AS_VECTORS(pointer) ((global floatv *)(pointer))

constant int COUNTING[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};

#define PLACES PASTE(vload, VEC)(0, COUNTING)

// Vector number `v` of a padded array of `count` floats, with its padding zeroed.
BLOCK floatv without_padding(floatv x, int v, int count) { return v * VEC + PLACES < count ? x : 0.0f; }

// Spelt out by element: that compiles to one shuffle, where (a.even, b.even) takes three.
#define EVENS4(x) x.s0, x.s2
#define EVENS8(x) EVENS4(x), x.s4, x.s6
#define EVENS16(x) EVENS8(x), x.s8, x.sa, x.sc, x.se
#define ODDS4(x) x.s1, x.s3
#define ODDS8(x) ODDS4(x), x.s5, x.s7
#define ODDS16(x) ODDS8(x), x.s9, x.sb, x.sd, x.sf

BLOCK floatv evens(floatv a, floatv b) { return (floatv)(PASTE(EVENS, VEC)(a), PASTE(EVENS, VEC)(b)); }
BLOCK floatv odds(floatv a, floatv b) { return (floatv)(PASTE(ODDS, VEC)(a), PASTE(ODDS, VEC)(b)); }

// Element i of the result is the sum of x[i]. Overwrites x.
BLOCK floatv sum_each(floatv x[VEC]) {
    UNROLL for (int left = VEC / 2; left > 0; left /= 2)
        UNROLL for (int i = 0; i < VEC / 2; i++)
            if (i < left) x[i] = evens(x[2 * i], x[2 * i + 1]) + odds(x[2 * i], x[2 * i + 1]);
    return x[0];
}

// Each round rotates the bits of an element's place by one; log2(VEC) of them swap row and column.
BLOCK void transpose_square(floatv x[VEC]) {
    floatv y[VEC];
    UNROLL for (int round = 1; round < VEC; round *= 2) {
        UNROLL for (int i = 0; i < VEC / 2; i++) {
            y[i] = evens(x[2 * i], x[2 * i + 1]);
            y[i + VEC / 2] = odds(x[2 * i], x[2 * i + 1]);
        }
        UNROLL for (int i = 0; i < VEC; i++) x[i] = y[i];
    }
}

BLOCK float vector_sum(floatv x) {
    UNROLL for (int left = VEC; left > 1; left /= 2) x = evens(x, x) + odds(x, x);
    return x.s0;
}

// The sum over all elements and all lanes, given to every lane.
BLOCK float team_sum(Team team, floatv x) {
#if LANES == 1
    return vector_sum(x);
#else
    team.partial[team.lane] = vector_sum(x);
    BARRIER();
    float total = 0.0f;
    for (int lane = 0; lane < LANES; lane++) total += team.partial[lane];
    BARRIER();
    return total;
#endif
}
