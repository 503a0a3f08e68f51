// This kernel does only independent multiply-adds in registers, which is the most arithmetic that one core can do.

// On Intel's cores LLVM splits vectors of 512 bits in two unless some function passes one, as the blocks all do.
INLINE floatv multiply_add(floatv x, floatv a, floatv b) { return x * a + b; }

kernel void peak(global float *seed) {
    floatv sums[SUMS];
    UNROLL for (int i = 0; i < SUMS; i++) sums[i] = seed[0] + i;
    const floatv a = seed[1], b = seed[2];
    for (int round = 0; round < ROUNDS; round++)
        UNROLL for (int i = 0; i < SUMS; i++) sums[i] = multiply_add(sums[i], a, b);
    UNROLL for (int i = 1; i < SUMS; i++) sums[0] += sums[i];
    AS_VECTORS(seed)[1] = sums[0];
}
