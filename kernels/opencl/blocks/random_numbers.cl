// Counter-based random numbers. kernels/random_numbers.py produces the same bits.

enum {
    STREAM_EXPLORATION = 2, STREAM_REPLAY = 3, STREAM_ENVIRONMENT = 4,
    STREAM_POLICY = 6, STREAM_ACTION_NOISE = 7, STREAM_UPDATE = 8, STREAM_SHUFFLE = 9
};

typedef PASTE(ulong, VEC) ulongv;

// Sets x to SplitMix64's output number `word` from the state `key`. x is a ulong or a vector of them.
#define SPLIT_MIX(x, key, word)                           \
    x = (key) + ((word) + 1) * 0x9E3779B97F4A7C15UL;      \
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9UL;           \
    x = (x ^ (x >> 27)) * 0x94D049BB133111EBUL;           \
    x ^= x >> 31

INLINE ulong fold_in(ulong key, ulong word) {
    ulong x;
    SPLIT_MIX(x, key, word);
    return x;
}

INLINE ulong random_key(ulong seed, int stream, ulong counter) { return fold_in(fold_in(seed, stream), counter); }

// Returns the key whose sequence starts at this key's number `count`.
INLINE ulong skip_random_numbers(ulong key, ulong count) { return key + count * 0x9E3779B97F4A7C15UL; }

// Returns a float in [0, 1).
INLINE float random_uniform(ulong key, int index) { return (uint)(fold_in(key, index) >> 40) * 0x1p-24f; }

// Returns an integer in [0, limit).
INLINE uint random_below(ulong key, int index, uint limit) { return (fold_in(key, index) >> 32) * limit >> 32; }

// Returns standard normal numbers, by the Box-Muller transform on two parts of one hash.
INLINE floatv random_normals(ulong key, intv indices) {
    ulongv x;
    SPLIT_MIX(x, key, PASTE(convert_ulong, VEC)(indices));
    const floatv high = PASTE(convert_float, VEC)(PASTE(convert_int, VEC)(x >> 40) + 1) * 0x1p-24f;
    const floatv low = PASTE(convert_float, VEC)(PASTE(convert_int, VEC)(x & 0xFFFFFF)) * 0x1p-24f;
    return sqrt(-2.0f * vector_log(high)) * vector_sin(M_PI_F * (low - 0.5f));
}

INLINE float random_normal(ulong key, int index) { return random_normals(key, (intv)index).s0; }
