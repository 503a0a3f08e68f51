// The register-tiled matmul behind every forward and backward pass of a dense layer. dense.cl adds the barriers.

enum { STORE, ACCUMULATE, BIAS_AND_ACTIVATE, ACTIVATION_BACKWARD };

// c = a b, followed by the epilogue. Scalars of `a` are broadcast over vectors of `b`, so `a` may be transposed.
typedef struct {
    int rows, depth, vectors;
    const global float *a;  // [rows][depth]: (row, k) is at row * a_row_step + k * a_depth_step
    int a_row_step, a_depth_step;
    const global floatv *b;  // [depth][vectors]
    global floatv *c;        // [rows][vectors]
    int epilogue, activation;
    const global float *extra;  // BIAS_AND_ACTIVATE: any bias [rows]. ACTIVATION_BACKWARD: outputs [rows][vectors]
    bool continues;             // whether the sums start from c whatever the epilogue, as a later block's do
} Matmul;

#define MAX_TILE_ROWS 8
// A wide layer's panel would fit the L1 cache, but its stride maps it to a few cache sets, so it is packed first.
#define PACKS_PANELS (VEC == 8 && LANES == 1 && WIDEST >= 128 && WIDEST <= 4096)

// Computes `panels` columns of tiles, from vector `first`. A tile's size, `rows` by `vectors`, is constant.
INLINE void matmul_tiles(WorkGroup group, Matmul p, int first, int panels, const int rows, const int vectors) {
    const int tiles = (p.rows + rows - 1) / rows;
    NO_UNROLL for (int panel = 0; panel < panels; panel++) {
        const int vector = first + panel * vectors;
#if PACKS_PANELS
        floatv packed[(WIDEST + CHUNK) * TILE_VECTORS];  // room for the depth of any matmul
        NO_UNROLL for (int k = 0; k < p.depth; k++)
            UNROLL_UP_TO(v, vectors, TILE_VECTORS) packed[k * vectors + v] = p.b[k * p.vectors + vector + v];
#endif
        NO_UNROLL PARALLEL_FOR(group, tile, tiles) {
            // A tile that overhangs the last row computes that row again, and stores it once.
            const int row = tile * rows, last = p.rows - 1;
            const global float *a[MAX_TILE_ROWS];
            floatv sum[MAX_TILE_ROWS][TILE_VECTORS];
            UNROLL_UP_TO(r, rows, MAX_TILE_ROWS) {
                const int source = row + r < last ? row + r : last;
                const float start = p.epilogue == BIAS_AND_ACTIVATE && p.extra ? p.extra[source] : 0.0f;
                a[r] = p.a + source * p.a_row_step;
                const bool adds = p.epilogue == ACCUMULATE || p.continues;
                UNROLL_UP_TO(v, vectors, TILE_VECTORS)
                    sum[r][v] = adds ? p.c[(size_t)source * p.vectors + vector + v] : start;
            }

#if PACKS_PANELS
            const floatv *b = packed;
#else
            const global floatv *b = p.b + vector;
#endif
            const size_t end = (size_t)p.depth * p.a_depth_step;
            size_t k = 0;
            NO_UNROLL do {
                UNROLL_UP_TO(r, rows, MAX_TILE_ROWS)
                    UNROLL_UP_TO(v, vectors, TILE_VECTORS) sum[r][v] += a[r][k] * b[v];
#if VEC == 16 && WIDEST >= 128
                // Wide layers overflow the L1 cache, in strides that the hardware does not prefetch. AVX2's smaller
                // tile has no load slot to spare for a prefetch.
                UNROLL_UP_TO(v, vectors, TILE_VECTORS) __builtin_prefetch(b + 4 * p.vectors + v);
                if (p.a_depth_step != 1) __builtin_prefetch(a[rows - 1] + k + 4 * p.a_depth_step);
#endif
                b += PACKS_PANELS ? vectors : p.vectors;
            } while ((k += p.a_depth_step) != end);

            const size_t corner = (size_t)row * p.vectors + vector;
            UNROLL_UP_TO(r, rows, MAX_TILE_ROWS) {
                if (row + r > last) continue;
                global floatv *c = p.c + corner + r * p.vectors;
                if (p.activation == IDENTITY) {
                    UNROLL_UP_TO(v, vectors, TILE_VECTORS) c[v] = sum[r][v];
                } else if (p.epilogue == BIAS_AND_ACTIVATE) {
                    UNROLL_UP_TO(v, vectors, TILE_VECTORS) c[v] = activate(p.activation, sum[r][v]);
                } else {
                    const global floatv *y = AS_VECTORS(p.extra) + corner + r * p.vectors;
                    UNROLL_UP_TO(v, vectors, TILE_VECTORS) c[v] = activation_backward(p.activation, y[v], sum[r][v]);
                }
            }
        }
    }
}

INLINE void matmul_panels(WorkGroup group, Matmul p, int first, int panels, const int vectors) {
    const int rows = TILE_SUMS / vectors < MAX_TILE_ROWS ? TILE_SUMS / vectors : MAX_TILE_ROWS;
    if (p.rows <= 2) matmul_tiles(group, p, first, panels, 2, vectors);
    else matmul_tiles(group, p, first, panels, rows, vectors);
}

INLINE void matmul(WorkGroup group, Matmul p) {
    const int whole_panels = p.vectors / TILE_VECTORS, rest = p.vectors % TILE_VECTORS;
    if (whole_panels) matmul_panels(group, p, 0, whole_panels, TILE_VECTORS);
    if (rest == 3) matmul_panels(group, p, p.vectors - rest, 1, 3);
    if (rest == 2) matmul_panels(group, p, p.vectors - rest, 1, 2);
    if (rest == 1) matmul_panels(group, p, p.vectors - rest, 1, 1);
}

// Transposes from [rows][vectors] into to [vectors * VEC][VECTORS(rows)], and pads with zeros.
INLINE void transpose(WorkGroup group, const global floatv *from, global floatv *to, int rows, int vectors) {
    NO_UNROLL for (int across = 0; across < vectors; across++)
        NO_UNROLL PARALLEL_FOR(group, down, VECTORS(rows)) {
            floatv x[VEC];
            UNROLL for (int i = 0; i < VEC; i++)
                x[i] = down * VEC + i < rows ? from[(down * VEC + i) * vectors + across] : 0.0f;
            transpose_square(x);
            UNROLL for (int i = 0; i < VEC; i++) to[(across * VEC + i) * VECTORS(rows) + down] = x[i];
        }
}
