// The gradient of a wide layer's weights on a CPU. It overflows the L2 cache, and its rows lie a page or so apart. So
// these tiles go along its rows, where those of matmul.cl would go down its columns.

#if HAS_WIDE_LAYERS

#define WIDE_TILE_ROWS (TILE_SUMS / TILE_VECTORS)
#define WIDE_BLOCK 512  // the inputs that are transposed at a time, which stay in the L2 cache

// Computes `panels` panels of gradient [outputs][row_step] from x [inputs][CHUNK / VEC] and dy [outputs][CHUNK].
// A panel's width, `vectors`, is constant. transposed [panels][CHUNK][vectors] is scratch.
INLINE void gradient_panels(WorkGroup group, int inputs, int outputs, int samples, int panels, const int vectors,
                            const global floatv *x, const global float *dy, global floatv *transposed, bool accumulate,
                            global floatv *gradient, int row_step) {
    NO_UNROLL for (int panel = 0; panel < panels; panel++) {
        const int left = inputs - panel * vectors * VEC, start = panel * vectors * CHUNK;
        transpose(group, x + start, transposed + start, left < vectors * VEC ? left : vectors * VEC, CHUNK / VEC);
    }
    NO_UNROLL for (int row = 0; row < outputs; row += WIDE_TILE_ROWS) {
        size_t rows[WIDE_TILE_ROWS];  // A tile that overhangs the last row computes that row several times.
        UNROLL for (int r = 0; r < WIDE_TILE_ROWS; r++) rows[r] = row + r < outputs ? row + r : outputs - 1;
        NO_UNROLL for (int panel = 0; panel < panels; panel++) {
            global floatv *c = gradient + panel * vectors;
            const global floatv *b = transposed + panel * vectors * CHUNK;
            floatv sum[WIDE_TILE_ROWS][TILE_VECTORS];
            UNROLL for (int r = 0; r < WIDE_TILE_ROWS; r++)
                UNROLL_UP_TO(v, vectors, TILE_VECTORS) {
                    sum[r][v] = 0.0f;
                    __builtin_prefetch(c + rows[r] * row_step + vectors + v);
                }
            NO_UNROLL for (size_t k = 0; k < samples; k++, b += vectors)
                UNROLL for (int r = 0; r < WIDE_TILE_ROWS; r++)
                    UNROLL_UP_TO(v, vectors, TILE_VECTORS) sum[r][v] += dy[rows[r] * CHUNK + k] * b[v];
            if (accumulate)
                UNROLL for (int r = 0; r < WIDE_TILE_ROWS; r++)
                    UNROLL_UP_TO(v, vectors, TILE_VECTORS) sum[r][v] += c[rows[r] * row_step + v];
            UNROLL for (int r = 0; r < WIDE_TILE_ROWS; r++)
                UNROLL_UP_TO(v, vectors, TILE_VECTORS) c[rows[r] * row_step + v] = sum[r][v];
        }
    }
}

// Takes the arguments of weight_gradient in dense.cl. The inputs beyond the last whole panel go one vector at a time.
NOINLINE void wide_gradient(WorkGroup group, int inputs, int outputs, int samples, const global floatv *x,
                            const global float *dy, global floatv *transposed, bool accumulate,
                            global float *gradient) {
    const int panel_width = TILE_VECTORS * VEC, in_panels = inputs / panel_width * panel_width;
    NO_UNROLL for (int first = 0; first < in_panels; first += WIDE_BLOCK) {
        const int count = in_panels - first < WIDE_BLOCK ? in_panels - first : WIDE_BLOCK;
        gradient_panels(group, count, outputs, samples, count / panel_width, TILE_VECTORS, x + first * (CHUNK / VEC),
                        dy, transposed, accumulate, AS_VECTORS(gradient + first), VECTORS(inputs));
    }
    const int rest = inputs - in_panels;
    if (rest)
        gradient_panels(group, rest, outputs, samples, VECTORS(rest), 1, x + in_panels * (CHUNK / VEC), dy, transposed,
                        accumulate, AS_VECTORS(gradient + in_panels), VECTORS(inputs));
}

#endif
