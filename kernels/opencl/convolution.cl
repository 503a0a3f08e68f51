// Convolution, forward and both gradients, as products over many work-items. Shapes come at run time.
//
// A layer's outputs lie as [sample][y][x][filter]. No window is ever copied out: two tables of offsets say where each
// element of the left factor is. Weights lie in panels of 16 filters, [panel][depth + 1][16], with the bias last.

// cnn.py makes these. The work is c = a b, for `splits` equal stretches of the depth, each with a c of its own.
typedef struct {
    int rows, depth, panels, splits;
    int b_start, b_panel, b_step;           // in vectors of 16
    int c_start, c_panel, c_row, c_split;
    int tiles_each;                         // for a work-item
    int ending;
} Product;

enum { PLAIN, BIAS_AND_RELU, WITH_SUMS, ADD_WITH_SUMS };  // the sums of b's columns follow c's last row

#define ITEMS __attribute__((reqd_work_group_size(LANES, 1, 1)))

// `rows`, which is a constant, by 16. A tile that overhangs the last row computes that row again, and stores it once.
BLOCK void tile(Product p, const global float *a, const global int *row_offsets, const global int *depth_offsets,
                int depth, const global float16 *b, global float16 *c, int row, const int rows) {
    const global float *from[TILE_ROWS];
    float16 sum[TILE_ROWS];
    const float16 start = p.ending == BIAS_AND_RELU ? b[depth * p.b_step] : 0.0f;
    UNROLL_UP_TO(r, rows, TILE_ROWS) from[r] = a + row_offsets[row + r < p.rows ? row + r : row], sum[r] = start;
    const global int *end = depth_offsets + depth;
    KEEP_LOOP do {
        const long at = *depth_offsets;
        const float16 factor = *b;
        UNROLL_UP_TO(r, rows, TILE_ROWS) sum[r] += from[r][at] * factor;
        b += p.b_step;
    } while (++depth_offsets != end);
    UNROLL_UP_TO(r, rows, TILE_ROWS) {
        if (row + r >= p.rows) continue;
        global float16 *to = c + (long)(row + r) * p.c_row;
        if (p.ending == BIAS_AND_RELU) *to = sum[r] < 0.0f ? 0.0f : sum[r];
        else if (p.ending == ADD_WITH_SUMS) *to += sum[r];
        else *to = sum[r];
    }
}

// Element (row, k) of the left factor is a[row_offsets[row] + depth_offsets[k]].
kernel ITEMS void product(const global Product *shape, const global float *restrict a,
                          const global int *restrict row_offsets, const global int *restrict depth_offsets,
                          const global float16 *restrict b, global float16 *restrict c) {
    const Product p = *shape;
    const int block_rows = p.tiles_each * TILE_ROWS, blocks = (p.rows + block_rows - 1) / block_rows;
    const int item = get_global_id(0), panel = item % p.panels, block = item / p.panels % blocks;
    const int split = item / p.panels / blocks, stretch = (p.depth + p.splits - 1) / p.splits, first = split * stretch;
    if (split >= p.splits) return;
    const int depth = first + stretch < p.depth ? stretch : p.depth - first;
    b += p.b_start + (long)panel * p.b_panel + (long)first * p.b_step;
    c += p.c_start + (long)panel * p.c_panel + (long)split * p.c_split;
    KEEP_LOOP for (int row = block * block_rows; row < (block + 1) * block_rows && row < p.rows; row += TILE_ROWS) {
        if (p.rows - row <= 2) tile(p, a, row_offsets, depth_offsets + first, depth, b, c, row, 2);
        else tile(p, a, row_offsets, depth_offsets + first, depth, b, c, row, TILE_ROWS);
    }
    if (p.ending >= WITH_SUMS && block == 0) {
        global float16 *to = c + (long)p.rows * p.c_row;
        float16 sum = p.ending == ADD_WITH_SUMS ? *to : 0.0f;
        for (int k = 0; k < depth; k++) sum += b[(long)k * p.b_step];
        *to = sum;
    }
}

// A work-item's stretch of `count` things.
#define EACH_OF(i, count) \
    for (int i = get_global_id(0) * STRETCH, end = i + STRETCH < (count) ? i + STRETCH : (count); i < end; i++)

kernel ITEMS void to_floats(const global uchar16 *restrict bytes, global float16 *restrict floats, int count) {
    EACH_OF(i, count) floats[i] = convert_float16(bytes[i]) * (1.0f / 255);
}

kernel ITEMS void add_splits(const global float16 *restrict parts, global float16 *restrict gradient, int start,
                             int count, int splits, int adds) {
    EACH_OF(i, count) {
        float16 sum = adds ? gradient[start + i] : 0.0f;
        for (int split = 0; split < splits; split++) sum += parts[split * count + i];
        gradient[start + i] = sum;
    }
}

// The gradient at a layer's inputs x, and back through their ReLU, from that at each of its windows.
// An item is a row of a sample. `size`, `window` and `grid` are (height, width), and `vectors` the channels over 16.
kernel ITEMS void gather_windows(const global float16 *restrict windows, const global float16 *restrict x,
                                 global float16 *restrict gradient, int count, int vectors, int height, int width,
                                 int window_height, int window_width, int stride) {
    const int item = get_global_id(0), sample = item / height, y = item % height;
    if (sample >= count) return;
    const int grid_height = (height - window_height) / stride + 1, grid_width = (width - window_width) / stride + 1;
    const int line = width * vectors, span = window_width * vectors;
    x += (long)item * line, gradient += (long)item * line;
    for (int i = 0; i < line; i++) gradient[i] = 0.0f;
    for (int down = y % stride; down < window_height && down <= y; down += stride) {
        const int top = (y - down) / stride;
        for (int left = 0; left < grid_width && top < grid_height; left++) {
            const global float16 *from =
                windows + (((long)(sample * grid_height + top) * grid_width + left) * window_height + down) * span;
            for (int i = 0; i < span; i++) gradient[left * stride * vectors + i] += from[i];
        }
    }
    for (int i = 0; i < line; i++) gradient[i] = x[i] > 0.0f ? gradient[i] : 0.0f;
}

// The weights for the backward pass, [depth / 16][filters][16], in tiles of 16 by 16.
kernel ITEMS void turn(const global float16 *restrict weights, global float16 *restrict turned, int start, int depth,
                       int panels) {
    const int item = get_global_id(0), down = item % (depth / 16), panel = item / (depth / 16);
    if (panel >= panels) return;
    const global floatv *from = (const global floatv *)(weights + start + panel * (depth + 1) + 16 * down);
    global floatv *to = (global floatv *)(turned + start + (down * panels + panel) * 16);
    KEEP_LOOP for (int block = 0; block < 256 / VEC / VEC; block++) {
        const int row = block / (16 / VEC), column = block % (16 / VEC);
        floatv x[VEC];
        UNROLL for (int i = 0; i < VEC; i++) x[i] = from[(row * VEC + i) * (16 / VEC) + column];
        transpose_square(x);
        UNROLL for (int i = 0; i < VEC; i++) to[(column * VEC + i) * (16 / VEC) + row] = x[i];
    }
}

// Each work-group takes SPAN vectors of the parameters.

#define TEAM_AND_SPAN(count) \
    local float partial[LANES]; \
    const Team team = {LANES == 1 ? 0 : get_local_id(0), partial, 0}; \
    const int first = get_group_id(0) * SPAN; \
    const Span span = {first, first + SPAN < (count) ? first + SPAN : (count)}

kernel ITEMS void sum_squares(const global float *restrict gradient, global float *restrict sums, int count) {
    TEAM_AND_SPAN(count);
    const float sum = sum_of_squares(team, gradient, span);
    if (team.lane == 0) sums[get_group_id(0)] = sum;
}

kernel ITEMS void optimise(global float *restrict weights, global float *restrict first_moment,
                           global float *restrict second_moment, const global float *restrict gradient, int count,
                           int rms_prop, float scale, float rate, float epsilon, ulong step) {
    TEAM_AND_SPAN(count);
    if (rms_prop) rms_prop_step(team, weights, second_moment, gradient, span, scale, rate, epsilon);
    else adam_step(team, weights, first_moment, second_moment, gradient, span, scale, rate, epsilon, step);
}

kernel ITEMS void follow(global float *restrict target, const global float *restrict online, int count, float tau) {
    TEAM_AND_SPAN(count);
    polyak_update(team, target, online, span, tau);
}
