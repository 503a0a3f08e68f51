// One array of 16 by 16 multiply-accumulate elements, for every layer and every pass.
//
// A tile stays in the array while rows stream past it, a row a cycle, into sums that are kept on the chip:
//
//     pass      tile                     rows                               sums
//     FORWARD   weights                  inputs                             outputs
//     BACKWARD  weights, transposed      slopes of the outputs              slopes of the inputs
//     GRADIENT  slopes of 16 outputs     inputs of those, transposed        the weights' gradient
//
// For each vector of its outputs, a layer's weights are a tile for each vector of its window, and then the biases.

// Counters take the place of dividers: (sample, y, x) of a row, or (y, x, vector) within a window.
typedef struct { int outer, middle, inner; } Cursor;

BLOCK Cursor advanced(Cursor at, int middles, int inners) {
    const bool carries = at.inner + 1 == inners, carries_twice = carries && at.middle + 1 == middles;
    return (Cursor){at.outer + carries_twice, carries_twice ? 0 : at.middle + carries, carries ? 0 : at.inner + 1};
}

BLOCK int taps_of(const Step *step) { return step->window * step->window * step->in.vectors; }

BLOCK int strip_of(const Step *step, int vector) { return step->weights + vector * (16 * taps_of(step) + 1); }

// The input that this output sees at this tap.
BLOCK int input_place(const Step *step, Cursor row, Cursor tap) {
    const int y = (row.middle << step->shift) + tap.outer, x = (row.inner << step->shift) + tap.middle;
    return ROW(step->before, (row.outer * step->in.height + y) * step->in.width + x) + tap.inner;
}

// The output that saw this input at this tap, or -1.
BLOCK int output_place(const Step *step, Cursor row, Cursor tap) {
    const int down = row.middle - tap.outer, across = row.inner - tap.middle;
    const int y = down >> step->shift, x = across >> step->shift;
    const bool is_on_grid = !((down | across) & ((1 << step->shift) - 1));
    const bool saw_it = is_on_grid && (down | across) >= 0 && y < step->out.height && x < step->out.width;
    return saw_it ? ROW(step->after, (row.outer * step->out.height + y) * step->out.width + x) + tap.inner : -1;
}

BLOCK float16 multiply(float16 row, const float16 tile[16]) {
    const union { float16 whole; float cells[16]; } split = {row};
    float16 terms[16];
    UNROLL for (int i = 0; i < 16; i++) terms[i] = split.cells[i] * tile[i];
    UNROLL for (int left = 8; left > 0; left /= 2) UNROLL_UP_TO(i, left, 8) terms[i] += terms[i + left];
    return terms[0];
}

// The sums for one vector of columns. `rows` counts all of a GRADIENT's, and `height` those of the sums.
// Returns the cursor after the last row. A GRADIENT leaves the biases' in sums[height].
BLOCK Cursor accumulate(const Step *step, int action, const global float16 *weights, const global float16 *memory,
                        float16 sums[MOST_INPUTS + 1], int column, Cursor first_row, int height, int rows) {
    const bool is_backward = action == BACKWARD, is_gradient = action == GRADIENT;
    const Grid grid = is_backward ? step->in : step->out;
    const int vectors = is_backward ? step->out.vectors : step->in.vectors;
    const int tiles = is_gradient ? VECTORS(rows) : step->window * step->window * vectors;
    const Cursor origin = {0, 0, 0};
    Cursor row = first_row, tap = origin;
    PIPELINE for (int i = 0; i <= height; i++) sums[i] = 0.0f;

    for (int number = 0; number < tiles; number++) {
        const int turned = (tap.outer * step->window + tap.middle) * step->in.vectors + column;
        const int start = is_backward ? strip_of(step, tap.inner) + 16 * turned : strip_of(step, column) + 16 * number;
        float16 tile[16], biases = 0.0f;
        PIPELINE for (int i = 0; i < 16; i++) {
            const int at = 16 * number + i;
            tile[i] = !is_gradient ? weights[start + i] : at < rows ? memory[ROW(step->after, at) + column] : 0.0f;
        }
        if (is_backward) transpose_square(tile);
        UNROLL for (int i = 0; i < 16; i++) biases += tile[i];
        if (is_gradient) sums[height] += biases, first_row = row, tap = origin;
        else row = first_row;

        for (int top = 0; top < height; top += 16) {
            const int count = min(16, height - top), loaded = is_gradient ? rows - 16 * number : count;
            float16 block[16];
            if (is_gradient) row = first_row;
            PIPELINE for (int i = 0; i < 16; i++) {
                const int place = is_backward ? output_place(step, row, tap) : input_place(step, row, tap);
                block[i] = i < loaded && place >= 0 ? memory[place] : 0.0f;
                if (i < loaded) row = advanced(row, grid.height, grid.width);
            }
            if (is_gradient) transpose_square(block), tap = advanced(tap, step->window, vectors);
            PIPELINE for (int i = 0; i < count; i++) sums[top + i] += multiply(block[i], tile);
        }
        if (!is_gradient) tap = advanced(tap, step->window, vectors);
    }
    return row;
}

BLOCK float16 output_of(const Step *step, const global float16 *weights, int column, float16 sum) {
    return activate(step->activation, sum + weights[strip_of(step, column) + 16 * taps_of(step)]);
}

// Both networks begin with windows of 8 pixels, 4 apart. With 4 by 4 pixels as one vector, those are windows of 2.
// `in` is the picture, with its planes as `vectors`.
BLOCK void unpack(const Step *step, global float16 *memory, int first, int samples) {
    const Grid picture = step->in;
    for (int sample = first; sample < first + samples; sample++) {
        const global uchar *bytes = (const global uchar *)(memory + ROW(step->before, sample));
        const int count = step->out.height * step->out.width * picture.vectors;
        Cursor at = {0, 0, 0};
        PIPELINE for (int i = 0; i < count; i++, at = advanced(at, step->out.width, picture.vectors)) {
            const global uchar *corner = bytes + (at.inner * picture.height + 4 * at.outer) * picture.width + 4 * at.middle;
            const uchar16 pixels = (uchar16)(vload4(0, corner), vload4(0, corner + picture.width),
                                             vload4(0, corner + 2 * picture.width), vload4(0, corner + 3 * picture.width));
            memory[step->after.start + sample * count + i] = convert_float16(pixels) / 255.0f;
        }
    }
}
