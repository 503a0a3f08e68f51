// Convolution and both of its gradients, as matmuls over many work-items. Shapes are run-time arguments.
//
// A layer's outputs are [sample][y][x][filter]. Windows are never copied out: two tables of offsets locate each element
// of the left factor. Weights are stored in panels of 16 filters, [panel][depth + 1][16], with the bias last.

// c = a b. The depth is cut into `splits` equal parts, each with a c of its own. cnn.py fills these in.
typedef struct {
    int rows, depth, panels, splits;
    int b_start, b_panel, b_step;  // in vectors of 16
    int c_start, c_panel, c_row, c_split;
    int tiles_per_item;
    int epilogue;
} ConvMatmul;

// *_WITH_SUMS puts b's column sums after c's last row.
enum { STORE, BIAS_AND_RELU, STORE_WITH_SUMS, ACCUMULATE_WITH_SUMS };

#define GROUP_SIZE __attribute__((reqd_work_group_size(LANES, 1, 1)))

// Computes a tile of `rows` by 16, where `rows` is a constant. A tile that overhangs the last row computes its first
// row again, and stores it once.
INLINE void conv_tile(ConvMatmul p, const global float *a, const global int *row_offsets,
                      const global int *depth_offsets, int depth, const global float16 *b, global float16 *c, int row,
                      const int rows) {
    const global float *from[TILE_ROWS];
    float16 sum[TILE_ROWS];
    const float16 start = p.epilogue == BIAS_AND_RELU ? b[depth * p.b_step] : 0.0f;
    UNROLL_UP_TO(r, rows, TILE_ROWS) {
        from[r] = a + row_offsets[row + r < p.rows ? row + r : row];
        sum[r] = start;
    }
    const global int *end = depth_offsets + depth;
    NO_UNROLL do {
        const long offset = *depth_offsets;
        const float16 factor = *b;
        UNROLL_UP_TO(r, rows, TILE_ROWS) sum[r] += from[r][offset] * factor;
        b += p.b_step;
    } while (++depth_offsets != end);
    UNROLL_UP_TO(r, rows, TILE_ROWS) {
        if (row + r >= p.rows) continue;
        global float16 *to = c + (long)(row + r) * p.c_row;
        if (p.epilogue == BIAS_AND_RELU) *to = sum[r] < 0.0f ? 0.0f : sum[r];
        else if (p.epilogue == ACCUMULATE_WITH_SUMS) *to += sum[r];
        else *to = sum[r];
    }
}

// Element (row, k) of the left factor is a[row_offsets[row] + depth_offsets[k]].
kernel GROUP_SIZE void conv_matmul(const global ConvMatmul *shape, const global float *restrict a,
                                   const global int *restrict row_offsets, const global int *restrict depth_offsets,
                                   const global float16 *restrict b, global float16 *restrict c) {
    const ConvMatmul p = *shape;
    const int block_rows = p.tiles_per_item * TILE_ROWS, blocks = (p.rows + block_rows - 1) / block_rows;
    const int item = get_global_id(0), panel = item % p.panels, block = item / p.panels % blocks;
    const int split = item / p.panels / blocks;
    const int split_depth = (p.depth + p.splits - 1) / p.splits, first = split * split_depth;
    if (split >= p.splits) return;
    const int depth = first + split_depth < p.depth ? split_depth : p.depth - first;
    b += p.b_start + (long)panel * p.b_panel + (long)first * p.b_step;
    c += p.c_start + (long)panel * p.c_panel + (long)split * p.c_split;
    NO_UNROLL for (int row = block * block_rows; row < (block + 1) * block_rows && row < p.rows; row += TILE_ROWS) {
        if (p.rows - row <= 2) conv_tile(p, a, row_offsets, depth_offsets + first, depth, b, c, row, 2);
        else conv_tile(p, a, row_offsets, depth_offsets + first, depth, b, c, row, TILE_ROWS);
    }
    if (p.epilogue >= STORE_WITH_SUMS && block == 0) {
        global float16 *to = c + (long)p.rows * p.c_row;
        float16 sum = p.epilogue == ACCUMULATE_WITH_SUMS ? *to : 0.0f;
        for (int k = 0; k < depth; k++) sum += b[(long)k * p.b_step];
        *to = sum;
    }
}

// A loop over this work-item's ITEM_VECTORS of the `count` vectors.
#define ITEM_FOR(i, count) \
    for (int i = get_global_id(0) * ITEM_VECTORS, end = i + ITEM_VECTORS < (count) ? i + ITEM_VECTORS : (count); \
         i < end; i++)

kernel GROUP_SIZE void scale_pixels(const global uchar16 *restrict bytes, global float16 *restrict floats, int count) {
    ITEM_FOR(i, count) floats[i] = convert_float16(bytes[i]) * (1.0f / 255);
}

// Sums parts [splits][count] into the gradient, from vector `start`.
kernel GROUP_SIZE void add_splits(const global float16 *restrict parts, global float16 *restrict gradient, int start,
                                  int count, int splits, int accumulate) {
    ITEM_FOR(i, count) {
        float16 sum = accumulate ? gradient[start + i] : 0.0f;
        for (int split = 0; split < splits; split++) sum += parts[split * count + i];
        gradient[start + i] = sum;
    }
}

// Sums the gradients at a layer's windows into the gradient at its inputs x, and backpropagates through x's ReLU. A
// work-item takes one row of one sample. `vectors` is the number of channels divided by 16.
//   windows      [count][grid_height][grid_width][window_height][window_width][vectors]
//   x, gradient  [count][height][width][vectors]
kernel GROUP_SIZE void gather_windows(const global float16 *restrict windows, const global float16 *restrict x,
                                      global float16 *restrict gradient, int count, int vectors, int height, int width,
                                      int window_height, int window_width, int stride) {
    const int item = get_global_id(0), sample = item / height, y = item % height;
    if (sample >= count) return;
    const int grid_height = (height - window_height) / stride + 1, grid_width = (width - window_width) / stride + 1;
    const int line = width * vectors, span = window_width * vectors;
    x += (long)item * line;
    gradient += (long)item * line;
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

// Transposes the weights for the backward pass into [depth / 16][filters][16], in tiles of 16 by 16.
kernel GROUP_SIZE void transpose_weights(const global float16 *restrict weights, global float16 *restrict transposed,
                                         int start, int depth, int panels) {
    const int item = get_global_id(0), down = item % (depth / 16), panel = item / (depth / 16);
    if (panel >= panels) return;
    const global floatv *from = (const global floatv *)(weights + start + panel * (depth + 1) + 16 * down);
    global floatv *to = (global floatv *)(transposed + start + (down * panels + panel) * 16);
    NO_UNROLL for (int block = 0; block < 256 / VEC / VEC; block++) {
        const int row = block / (16 / VEC), column = block % (16 / VEC);
        floatv x[VEC];
        UNROLL for (int i = 0; i < VEC; i++) x[i] = from[(row * VEC + i) * (16 / VEC) + column];
        transpose_square(x);
        UNROLL for (int i = 0; i < VEC; i++) to[(column * VEC + i) * (16 / VEC) + row] = x[i];
    }
}

// Each work-group takes SPAN vectors of the parameters. These kernels have barriers, across which `restrict` is
// undefined.

#define GROUP_AND_SPAN(count) \
    local float partial[LANES]; \
    const WorkGroup group = {LANES == 1 ? 0 : get_local_id(0), partial, 0}; \
    const int first = get_group_id(0) * SPAN; \
    const Span span = {first, first + SPAN < (count) ? first + SPAN : (count)}

kernel GROUP_SIZE void squared_norms(const global float *gradient, global float *sums, int count) {
    GROUP_AND_SPAN(count);
    const float sum = sum_of_squares(group, gradient, span);
    if (group.lane == 0) sums[get_group_id(0)] = sum;
}

kernel GROUP_SIZE void optimiser_step(const global Optimiser *optimiser, global float *weights,
                                      global float *first_moment, global float *second_moment,
                                      const global float *gradient, int count, float scale, float rate, ulong step) {
    GROUP_AND_SPAN(count);
    apply_optimiser(group, *optimiser, weights, first_moment, second_moment, gradient, span, scale, rate, step);
}

kernel GROUP_SIZE void update_target(global float *target, const global float *online, int count, float tau) {
    GROUP_AND_SPAN(count);
    polyak_update(group, target, online, span, tau);
}
