// Counter-based random numbers: the same bits as draws.py.

enum {
    STREAM_EXPLORATION = 2, STREAM_REPLAY = 3, STREAM_ENVIRONMENT = 4,
    STREAM_POLICY = 6, STREAM_ACTION_NOISE = 7, STREAM_UPDATE = 8, STREAM_SHUFFLE = 9
};

typedef PASTE(ulong, VEC) ulongv;

// For a ulong, or a vector of them.
#define SPLIT_MIX(x, key, word)                           \
    x = (key) + ((word) + 1) * 0x9E3779B97F4A7C15UL;      \
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9UL;           \
    x = (x ^ (x >> 27)) * 0x94D049BB133111EBUL;           \
    x ^= x >> 31

BLOCK ulong absorb(ulong key, ulong word) {
    ulong x;
    SPLIT_MIX(x, key, word);
    return x;
}

BLOCK ulong draw_key(ulong seed, int stream, ulong counter) { return absorb(absorb(seed, stream), counter); }

// The key whose draw number 0 is this one's number `count`.
BLOCK ulong skip_draws(ulong key, ulong count) { return key + count * 0x9E3779B97F4A7C15UL; }

// In [0, 1).
BLOCK float draw_uniform(ulong key, int index) { return (uint)(absorb(key, index) >> 40) * 0x1p-24f; }

// In [0, limit).
BLOCK uint draw_below(ulong key, int index, uint limit) { return (absorb(key, index) >> 32) * limit >> 32; }

BLOCK floatv draw_normals(ulong key, intv indices) {
    ulongv x;
    SPLIT_MIX(x, key, PASTE(convert_ulong, VEC)(indices));
    const floatv high = PASTE(convert_float, VEC)(PASTE(convert_int, VEC)(x >> 40) + 1) * 0x1p-24f;
    const floatv low = PASTE(convert_float, VEC)(PASTE(convert_int, VEC)(x & 0xFFFFFF)) * 0x1p-24f;
    return sqrt(-2.0f * vector_log(high)) * vector_sin(M_PI_F * (low - 0.5f));
}

BLOCK float draw_normal(ulong key, int index) { return draw_normals(key, (intv)index).s0; }
