// The one matrix product behind every dense pass, in register tiles.

enum { PLAIN, ADD, BIAS_AND_ACTIVATE, THROUGH_ACTIVATION };

// c = a b, then `ending`. Scalars of `a` are broadcast over vectors of `b`, so `a` may lie either way round.
typedef struct {
    int rows, depth, vectors;
    const global float *a;      // element (row, k) is a[row * a_row_step + k * a_depth_step]
    int a_row_step, a_depth_step;
    const global floatv *b;     // [depth][vectors]
    global floatv *c;           // [rows][vectors]
    int ending, activation;
    const global float *extra;  // BIAS_AND_ACTIVATE: the bias [rows]. THROUGH_ACTIVATION: outputs like c
} Product;

#define MAX_TILE_ROWS 8
// A wide layer's panel would fit the first cache, but its stride crowds it into a few of the cache's sets.
#define PACKS_PANELS (VEC == 8 && LANES == 1 && WIDEST >= 128 && WIDEST + UNITS <= 4096)

// `panels` columns of tiles from vector number `first`. `rows` and `vectors`, a tile's size, are constants.
BLOCK void product_tiles(Team team, Product p, int first, int panels, const int rows, const int vectors) {
    const int tiles = (p.rows + rows - 1) / rows;
    KEEP_LOOP for (int panel = 0; panel < panels; panel++) {
        const int vector = first + panel * vectors;
#if PACKS_PANELS
        floatv packed[(WIDEST + UNITS + CHUNK) * TILE_VECTORS];  // more than any product's depth
        KEEP_LOOP for (int k = 0; k < p.depth; k++)
            UNROLL_UP_TO(v, vectors, TILE_VECTORS) packed[k * vectors + v] = p.b[k * p.vectors + vector + v];
#endif
        KEEP_LOOP SHARE(team, tile, tiles) {
            // A tile that overhangs the last row computes that row again, and stores it once.
            const int row = tile * rows, last = p.rows - 1;
            const global float *a[MAX_TILE_ROWS];
            floatv sum[MAX_TILE_ROWS][TILE_VECTORS];
            UNROLL_UP_TO(r, rows, MAX_TILE_ROWS) {
                const int source = row + r < last ? row + r : last;
                const float start = p.ending == BIAS_AND_ACTIVATE ? p.extra[source] : 0.0f;
                a[r] = p.a + source * p.a_row_step;
                UNROLL_UP_TO(v, vectors, TILE_VECTORS)
                    sum[r][v] = p.ending == ADD ? p.c[(size_t)source * p.vectors + vector + v] : start;
            }

#if PACKS_PANELS
            const floatv *b = packed;
#else
            const global floatv *b = p.b + vector;
#endif
            const size_t end = (size_t)p.depth * p.a_depth_step;
            size_t k = 0;
            KEEP_LOOP do {
                UNROLL_UP_TO(r, rows, MAX_TILE_ROWS)
                    UNROLL_UP_TO(v, vectors, TILE_VECTORS) sum[r][v] += a[r][k] * b[v];
#if VEC == 16 && WIDEST >= 128
                // Wide layers overflow the first cache, in strides that the core does not foresee. AVX2's smaller
                // tile has no load slot to spare for this.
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
                } else if (p.ending == BIAS_AND_ACTIVATE) {
                    UNROLL_UP_TO(v, vectors, TILE_VECTORS) c[v] = activate(p.activation, sum[r][v]);
                } else {
                    const global floatv *y = AS_VECTORS(p.extra) + corner + r * p.vectors;
                    UNROLL_UP_TO(v, vectors, TILE_VECTORS) c[v] = activation_backward(p.activation, y[v], sum[r][v]);
                }
            }
        }
    }
}

BLOCK void product_panels(Team team, Product p, int first, int panels, const int vectors) {
    const int rows = TILE_SUMS / vectors < MAX_TILE_ROWS ? TILE_SUMS / vectors : MAX_TILE_ROWS;
    if (p.rows <= 2) product_tiles(team, p, first, panels, 2, vectors);
    else product_tiles(team, p, first, panels, rows, vectors);
}

BLOCK void matmul(Team team, Product p) {
    const int whole = p.vectors / TILE_VECTORS, rest = p.vectors % TILE_VECTORS;
    if (whole) product_panels(team, p, 0, whole, TILE_VECTORS);
    if (rest == 3) product_panels(team, p, p.vectors - rest, 1, 3);
    if (rest == 2) product_panels(team, p, p.vectors - rest, 1, 2);
    if (rest == 1) product_panels(team, p, p.vectors - rest, 1, 1);
    BARRIER();
}

// from [rows][vectors] to [vectors * VEC][VECTORS(rows)], with zeros as padding.
BLOCK void transpose(Team team, const global floatv *from, global floatv *to, int rows, int vectors) {
    KEEP_LOOP for (int across = 0; across < vectors; across++)
        KEEP_LOOP SHARE(team, down, VECTORS(rows)) {
            floatv x[VEC];
            UNROLL for (int i = 0; i < VEC; i++)
                x[i] = down * VEC + i < rows ? from[(down * VEC + i) * vectors + across] : 0.0f;
            transpose_square(x);
            UNROLL for (int i = 0; i < VEC; i++) to[(across * VEC + i) * VECTORS(rows) + down] = x[i];
        }
    BARRIER();
}
