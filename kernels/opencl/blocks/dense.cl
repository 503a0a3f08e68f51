// The passes of a dense layer, and sums over samples, on one chunk of a batch: CHUNK samples.
//
// A chunk is stored as [feature][COLUMNS], so vectors run along the samples. Narrow layers then need no padding, losses
// vectorise, and both passes read the weights in torch's layout. The weights' rows are `stride` floats apart.
//
// Only a chunk's first `samples` belong to the batch. The others may hold anything, and no sum includes them.
//
// Generated code calls the blocks many times, and a kernel builds in seconds only if it has one copy of each. PoCL
// inlines any function that has a barrier. So each block is a function without one, and a wrapper that adds it.

#define COLUMNS (CHUNK / VEC)

// PoCL ignores `noinline`, and with several lanes its copies triple the build's time. It cannot inline a function that
// takes the address of a label.
#if LANES > 1 && defined(__x86_64__) && defined(POCL_DEVICE_ADDRESS_BITS)
#define STAY_OUT_OF_LINE() __asm__ volatile("" : : "X"(&&start)); start:
#else
#define STAY_OUT_OF_LINE()
#endif

enum { SUM, MAXIMUM, MINIMUM };

NOINLINE void forward_matmul(WorkGroup group, int inputs, int outputs, const global float *weight, int stride,
                             const global float *bias, bool activates, const global floatv *x, global floatv *y) {
    STAY_OUT_OF_LINE();
    const bool separate_tanh = (VEC == 8) & (LANES == 1) & (ACTIVATION == TANH);  // AVX2 has no registers left for it
    matmul(group, (Matmul){outputs, inputs, COLUMNS, weight, stride, 1, x, y, BIAS_AND_ACTIVATE,
                           activates && !separate_tanh ? ACTIVATION : IDENTITY, bias});
    if (separate_tanh && activates)
        for (int i = 0; i < outputs * COLUMNS; i++) y[i] = vector_tanh(y[i]);
}

// Computes y [outputs][COLUMNS] from x [inputs][COLUMNS] and weight [outputs][inputs]. `bias` may be null.
INLINE void dense_forward(WorkGroup group, int inputs, int outputs, const global float *weight, int stride,
                          const global float *bias, bool activates, const global floatv *x, global floatv *y) {
    forward_matmul(group, inputs, outputs, weight, stride, bias, activates, x, y);
    BARRIER();
}

NOINLINE void backward_matmul(WorkGroup group, int outputs, int inputs, const global float *weight, int stride,
                              const global floatv *x, const global floatv *dy, global floatv *dx) {
    STAY_OUT_OF_LINE();
#if HAS_WIDE_LAYERS
    // A tile reads a few floats of each of the weights' rows. Only a block of those stays cached for the next tile.
    const int block = 64;
    NO_UNROLL for (int first = 0; first < outputs; first += block) {
        const bool is_last = first + block >= outputs;
        matmul(group, (Matmul){inputs, is_last ? outputs - first : block, COLUMNS, weight + first * stride, 1, stride,
                               dy + first * COLUMNS, dx, ACTIVATION_BACKWARD, x && is_last ? ACTIVATION : IDENTITY,
                               (const global float *)x, first > 0});
    }
#else
    matmul(group, (Matmul){inputs, outputs, COLUMNS, weight, 1, stride, dy, dx, ACTIVATION_BACKWARD,
                           x ? ACTIVATION : IDENTITY, (const global float *)x});
#endif
}

// Computes dx [inputs][COLUMNS] from dy [outputs][COLUMNS] and weight [outputs][inputs]. Unless `x` is null, it goes on
// through the activation that produced x [inputs][COLUMNS].
INLINE void dense_backward(WorkGroup group, int outputs, int inputs, const global float *weight, int stride,
                           const global floatv *x, const global floatv *dy, global floatv *dx) {
    backward_matmul(group, outputs, inputs, weight, stride, x, dy, dx);
    BARRIER();
}

NOINLINE void transpose_chunk(WorkGroup group, int rows, const global floatv *x, global floatv *transposed) {
    STAY_OUT_OF_LINE();
    transpose(group, x, transposed, rows, COLUMNS);
}

NOINLINE void gradient_matmul(WorkGroup group, int inputs, int outputs, int samples, const global floatv *transposed,
                              const global floatv *dy, bool accumulate, global floatv *gradient) {
    STAY_OUT_OF_LINE();
    if (HAS_SHORT_CHUNKS && samples == 0) {
        PARALLEL_FOR(group, i, accumulate ? 0 : outputs * VECTORS(inputs)) gradient[i] = 0.0f;
        return;
    }
    matmul(group, (Matmul){outputs, HAS_SHORT_CHUNKS ? samples : CHUNK, VECTORS(inputs), (const global float *)dy,
                           CHUNK, 1, transposed, gradient, accumulate ? ACCUMULATE : STORE, IDENTITY, 0});
}

// Computes gradient [outputs][PAD(inputs)] from x [inputs][COLUMNS] and dy [outputs][COLUMNS].
// transposed [CHUNK][VECTORS(inputs)] is scratch.
INLINE void weight_gradient(WorkGroup group, int inputs, int outputs, int samples, const global floatv *x,
                            const global floatv *dy, global floatv *transposed, bool accumulate,
                            global float *gradient) {
#if HAS_WIDE_LAYERS
    wide_gradient(group, inputs, outputs, samples, x, (const global float *)dy, transposed, accumulate, gradient);
#else
    transpose_chunk(group, inputs, x, transposed);
    BARRIER();
    gradient_matmul(group, inputs, outputs, samples, transposed, dy, accumulate, AS_VECTORS(gradient));
    BARRIER();
#endif
}

NOINLINE void sum_rows(WorkGroup group, int rows, int samples, const global floatv *x, bool accumulate,
                       global float *result) {
    STAY_OUT_OF_LINE();
    NO_UNROLL PARALLEL_FOR(group, v, VECTORS(rows)) {
        floatv sums[VEC];
        UNROLL for (int i = 0; i < VEC; i++) {
            sums[i] = 0.0f;
            if (v * VEC + i >= rows) continue;
            for (int c = 0; c < COLUMNS; c++) {
                const floatv terms = x[(v * VEC + i) * COLUMNS + c];
                sums[i] += HAS_SHORT_CHUNKS ? without_padding(terms, c, samples) : terms;
            }
        }
        AS_VECTORS(result)[v] = sum_each(sums) + (accumulate ? AS_VECTORS(result)[v] : 0.0f);
    }
}

// Sums each row of x [rows][COLUMNS] into result [PAD(rows)].
INLINE void sum_over_samples(WorkGroup group, int rows, int samples, const global floatv *x, bool accumulate,
                             global float *result) {
    sum_rows(group, rows, samples, x, accumulate, result);
    BARRIER();
}

INLINE floatv combine(int kind, floatv a, floatv b) {
    return kind == SUM ? a + b : kind == MAXIMUM ? maximum(a, b) : minimum(a, b);
}

// The same for the MAXIMUM or MINIMUM of each row.
INLINE void extreme_over_samples(WorkGroup group, int kind, int rows, int samples, const global floatv *x,
                                 bool accumulate, global float *result) {
    NO_UNROLL PARALLEL_FOR(group, row, rows) {
        floatv extreme = accumulate ? result[row] : kind == MAXIMUM ? -INFINITY : INFINITY;
        NO_UNROLL for (int sample = 0; sample < samples; sample++)
            extreme = combine(kind, extreme, ((const global float *)x)[row * CHUNK + sample]);
        result[row] = extreme.s0;
    }
    BARRIER();
}

NOINLINE void matrix_times_vector(WorkGroup group, int inputs, int outputs, const global float *weight, int stride,
                                  const global float *bias, bool activates, const global float *x, global float *y) {
    STAY_OUT_OF_LINE();
    NO_UNROLL PARALLEL_FOR(group, v, VECTORS(outputs)) {
        floatv sums[VEC];
        UNROLL for (int i = 0; i < VEC; i++) sums[i] = 0.0f;
        NO_UNROLL for (int k = 0; k < VECTORS(inputs); k++)
            UNROLL for (int i = 0; i < VEC; i++)
                if (outputs % VEC == 0 || v * VEC + i < outputs)
                    sums[i] += AS_VECTORS(weight + (v * VEC + i) * stride)[k] * AS_VECTORS(x)[k];
        const floatv sum = sum_each(sums) + (bias ? AS_VECTORS(bias)[v] : 0.0f);
        AS_VECTORS(y)[v] = activate(activates ? ACTIVATION : IDENTITY, sum);
    }
}

// The forward pass for one sample, with vectors along the features. x [PAD(inputs)], y [PAD(outputs)], the bias and
// the weights' rows are padded with zeros.
INLINE void dense_forward_one(WorkGroup group, int inputs, int outputs, const global float *weight, int stride,
                              const global float *bias, bool activates, const global float *x, global float *y) {
    matrix_times_vector(group, inputs, outputs, weight, stride, bias, activates, x, y);
    BARRIER();
}
