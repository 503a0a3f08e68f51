// Counter-based random numbers: the same bits as draws.py.

enum { STREAM_EXPLORATION = 2, STREAM_REPLAY = 3 };

BLOCK ulong absorb(ulong key, ulong word) {
    ulong x = key + (word + 1) * 0x9E3779B97F4A7C15UL;
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9UL;
    x = (x ^ (x >> 27)) * 0x94D049BB133111EBUL;
    return x ^ (x >> 31);
}

BLOCK ulong draw_key(ulong seed, int stream, ulong counter) { return absorb(absorb(seed, stream), counter); }

// In [0, 1).
BLOCK float draw_uniform(ulong key, int index) { return (uint)(absorb(key, index) >> 40) * 0x1p-24f; }

// In [0, limit).
BLOCK uint draw_below(ulong key, int index, uint limit) { return (absorb(key, index) >> 32) * limit >> 32; }
