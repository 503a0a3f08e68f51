// One array of 16 by 16 multiply-accumulate elements computes every pass of every layer.
//
// A tile stays in the array while rows stream past it, one a cycle, into sums that are kept on the chip:
//
//       pass      tile                     rows                        sums
//       FORWARD   weights                  inputs                      outputs
//       BACKWARD  weights, transposed      gradients of the outputs    gradients of the inputs
//       GRADIENT  gradients of 16 outputs  their inputs, transposed    gradient of the weights
//
// A tap is one vector of a layer's window. A layer's weights are a strip for each vector of its outputs. A strip is
// [taps][16] vectors, and then one vector of biases.

// Nested counters avoid dividers. They are (sample, y, x) for a row, or (y, x, vector) for a tap.
typedef struct { int outer, middle, inner; } Cursor;

INLINE Cursor next_cursor(Cursor position, int middles, int inners) {
    const bool carries = position.inner + 1 == inners, carries_twice = carries && position.middle + 1 == middles;
    return (Cursor){position.outer + carries_twice, carries_twice ? 0 : position.middle + carries,
                    carries ? 0 : position.inner + 1};
}

INLINE int taps_of(const Instruction *op) { return op->window * op->window * op->input_grid.vectors; }

INLINE int strip_of(const Instruction *op, int vector) { return op->weights + vector * (16 * taps_of(op) + 1); }

// Returns the address of the input that this output reads at this tap.
INLINE int input_address(const Instruction *op, Cursor row, Cursor tap) {
    const int y = (row.middle << op->log2_stride) + tap.outer, x = (row.inner << op->log2_stride) + tap.middle;
    return ROW(op->inputs, (row.outer * op->input_grid.height + y) * op->input_grid.width + x) + tap.inner;
}

// Returns the address of the output that read this input at this tap, or -1 if none did.
INLINE int output_address(const Instruction *op, Cursor row, Cursor tap) {
    const int down = row.middle - tap.outer, across = row.inner - tap.middle;
    const int y = down >> op->log2_stride, x = across >> op->log2_stride;
    const bool is_on_grid = !((down | across) & ((1 << op->log2_stride) - 1));
    const bool is_read = is_on_grid && (down | across) >= 0 && y < op->output_grid.height && x < op->output_grid.width;
    return is_read ? ROW(op->outputs, (row.outer * op->output_grid.height + y) * op->output_grid.width + x) + tap.inner
                   : -1;
}

INLINE float16 multiply(float16 row, const float16 tile[16]) {
    const union { float16 whole; float cells[16]; } split = {row};
    float16 terms[16];
    UNROLL for (int i = 0; i < 16; i++) terms[i] = split.cells[i] * tile[i];
    UNROLL for (int left = 8; left > 0; left /= 2) UNROLL_UP_TO(i, left, 8) terms[i] += terms[i + left];
    return terms[0];
}

// Computes sums [height] for one vector of columns, and returns the cursor after the last row. For GRADIENT, `rows` is
// the number of rows to sum over, and the biases' gradient goes into sums[height].
INLINE Cursor run_array(const Instruction *op, int opcode, const global float16 *weights, const global float16 *memory,
                        float16 sums[MAX_INPUTS + 1], int column, Cursor first_row, int height, int rows) {
    const bool is_backward = opcode == BACKWARD, is_gradient = opcode == GRADIENT;
    const FeatureGrid grid = is_backward ? op->input_grid : op->output_grid;
    const int vectors = is_backward ? op->output_grid.vectors : op->input_grid.vectors;
    const int tiles = is_gradient ? VECTORS(rows) : op->window * op->window * vectors;
    const Cursor origin = {0, 0, 0};
    Cursor row = first_row, tap = origin;
    PIPELINE for (int i = 0; i <= height; i++) sums[i] = 0.0f;

    for (int number = 0; number < tiles; number++) {
        const int transposed_tap = (tap.outer * op->window + tap.middle) * op->input_grid.vectors + column;
        const int start =
            is_backward ? strip_of(op, tap.inner) + 16 * transposed_tap : strip_of(op, column) + 16 * number;
        float16 tile[16], biases = 0.0f;
        PIPELINE for (int i = 0; i < 16; i++) {
            const int position = 16 * number + i;
            tile[i] = !is_gradient ? weights[start + i]
                    : position < rows ? memory[ROW(op->outputs, position) + column] : 0.0f;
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
                const int address = is_backward ? output_address(op, row, tap) : input_address(op, row, tap);
                block[i] = i < loaded && address >= 0 ? memory[address] : 0.0f;
                if (i < loaded) row = next_cursor(row, grid.height, grid.width);
            }
            if (is_gradient) transpose_square(block), tap = next_cursor(tap, op->window, vectors);
            PIPELINE for (int i = 0; i < count; i++) sums[top + i] += multiply(block[i], tile);
        }
        if (!is_gradient) tap = next_cursor(tap, op->window, vectors);
    }
    return row;
}

INLINE float16 output_of(const Instruction *op, const global float16 *weights, int column, float16 sum) {
    return activate(op->activation, sum + weights[strip_of(op, column) + 16 * taps_of(op)]);
}

// Converts images from bytes to floats. Both convolutional networks begin with windows of 8 pixels at stride 4. With
// each 4 by 4 block of pixels as one vector, those become windows of 2 at stride 1. `input_grid` is the image, with its
// channels as `vectors`.
INLINE void unpack(const Instruction *op, global float16 *memory, int first, int samples) {
    const FeatureGrid image = op->input_grid;
    for (int sample = first; sample < first + samples; sample++) {
        const global uchar *bytes = (const global uchar *)(memory + ROW(op->inputs, sample));
        const int count = op->output_grid.height * op->output_grid.width * image.vectors;
        Cursor position = {0, 0, 0};
        PIPELINE for (int i = 0; i < count;
                      i++, position = next_cursor(position, op->output_grid.width, image.vectors)) {
            const global uchar *corner = bytes + (position.inner * image.height + 4 * position.outer) * image.width
                                       + 4 * position.middle;
            const uchar16 pixels = (uchar16)(vload4(0, corner), vload4(0, corner + image.width),
                                             vload4(0, corner + 2 * image.width), vload4(0, corner + 3 * image.width));
            memory[op->outputs.start + sample * count + i] = convert_float16(pixels) / 255.0f;
        }
    }
}
