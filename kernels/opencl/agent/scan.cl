// Takes a recurrent layer through the sequences of a batch, forward and backward in time. Nothing is padded.
//
// Only the product with the hidden state has to wait for the step before. The generated code computes the terms from
// the inputs, and all the weights' gradients, for whole chunks. It also defines the cell, from its torch code.
//
// A batch may be a single sequence, so here vectors run along the layer's units. Each sample has records for that, which
// lie in its chunk's kept rows as [sample][part][UNIT_VECTORS]:
//   input gates  CELL_GATES parts
//   forward      CELL_SAVED parts for the backward pass, which begin with the state before the step, and then the output
//   output       one part: the loss's gradient at the output
//   backward     CELL_GRADIENTS parts: the gradients at the state before the step, the hidden gates and the input gates

// `saved` begins with the state. The function adds the rest.
INLINE void cell_forward(const floatv *input_gates, const floatv *hidden_gates, floatv *saved, floatv *next_state);
// The gradient at the state leaves out what flows through the hidden gates.
INLINE void cell_backward(const floatv *saved, const floatv *d_next_state, floatv *gradients);

#define GATE_VECTORS (CELL_GATES * UNIT_VECTORS)
#define PANELS(vectors) (((vectors) + PANEL - 1) / PANEL)
#define TILE_SEQUENCES 3

// Transposes `parts` parts of one chunk between features x [parts * CELL_WIDTH][COLUMNS] and records of `record_parts`.
NOINLINE void transpose_records(WorkGroup group, bool to_records, int parts, int record_parts, global floatv *x,
                                global floatv *records) {
    STAY_OUT_OF_LINE();
    const int stride = record_parts * UNIT_VECTORS;
    NO_UNROLL for (int c = 0; c < COLUMNS; c++)
        NO_UNROLL PARALLEL_FOR(group, v, parts * UNIT_VECTORS) {
            const int unit = v % UNIT_VECTORS * VEC, units = CELL_WIDTH % VEC ? CELL_WIDTH - unit : VEC;
            global floatv *features = x + (v / UNIT_VECTORS * CELL_WIDTH + unit) * COLUMNS + c;
            global floatv *samples = records + c * VEC * stride + v;
            floatv square[VEC];
            if (to_records) {
                UNROLL for (int i = 0; i < VEC; i++) square[i] = i < units ? features[i * COLUMNS] : 0.0f;
                transpose_square(square);
                UNROLL for (int i = 0; i < VEC; i++) samples[i * stride] = square[i];
            } else {
                UNROLL for (int i = 0; i < VEC; i++) square[i] = samples[i * stride];
                transpose_square(square);
                UNROLL for (int i = 0; i < VEC; i++) if (i < units) features[i * COLUMNS] = square[i];
            }
        }
}

INLINE void to_records(WorkGroup group, int parts, global floatv *x, global floatv *records) {
    transpose_records(group, true, parts, parts, x, records);
    BARRIER();
}

INLINE void from_records(WorkGroup group, int first, int parts, int record_parts, global floatv *records,
                         global floatv *x) {
    transpose_records(group, false, parts, record_parts, x, records + first * UNIT_VECTORS);
    BARRIER();
}

// The records of all samples begin at kept row `row` of each chunk.
INLINE global floatv *record_of(global Memory *m, int row, int parts, int sample) {
    return m->kept[sample / CHUNK] + row * COLUMNS + sample % CHUNK * parts * UNIT_VECTORS;
}

// Whether a sequence begins at this sample, or the batch has ended.
INLINE bool is_boundary(const global Memory *m, int count, int sample) {
    return sample == 0 || sample == count || ELEMENT(m->batch[sample / CHUNK].starts, 0, sample % CHUNK) != 0.0f;
}

// The sequences that a thread advances together, so that they share each load of a weight. Every lane has a copy.
typedef struct {
    int samples[MAX_RUNNING];  // the sample that each is at
    int running;
    int next, end;  // A sequence is this thread's if it enters the scan in its share of the samples.
} Sequences;

INLINE Sequences own_sequences(WorkGroup group, int count) {
    Sequences sequences;
    sequences.running = 0;
    sequences.next = count * group.id / THREADS;
    sequences.end = count * (group.id + 1) / THREADS;
    return sequences;
}

// Moves each sequence by one sample, forward (1) or backward (-1), and replaces those that end by waiting ones.
NOINLINE void move_sequences(const global Memory *m, int count, int direction, Sequences *sequences) {
    STAY_OUT_OF_LINE();
    int running = 0;
    NO_UNROLL for (int i = 0; i < sequences->running; i++)
        if (!is_boundary(m, count, sequences->samples[i] + (direction > 0)))
            sequences->samples[running++] = sequences->samples[i] + direction;
    NO_UNROLL for (; running < MAX_RUNNING && sequences->next < sequences->end; sequences->next++)
        if (is_boundary(m, count, sequences->next + (direction < 0))) sequences->samples[running++] = sequences->next;
    sequences->running = running;
}

INLINE void multiply_tile(const global float **rows, const int count, int depth, const global floatv *panel,
                          global floatv *products) {
    floatv sums[TILE_SEQUENCES][PANEL];
    UNROLL_UP_TO(r, count, TILE_SEQUENCES) UNROLL for (int v = 0; v < PANEL; v++) sums[r][v] = 0.0f;
    NO_UNROLL for (int k = 0; k < depth; k++)
        UNROLL for (int v = 0; v < PANEL; v++)
            UNROLL_UP_TO(r, count, TILE_SEQUENCES) sums[r][v] += rows[r][k] * panel[k * PANEL + v];
    UNROLL_UP_TO(r, count, TILE_SEQUENCES)
        UNROLL for (int v = 0; v < PANEL; v++) products[r * SCAN_VECTORS + v] = sums[r][v];
}

// Multiplies each of `count` rows [depth] by the packed weights [panels][depth][PANEL], into w->scan_products.
NOINLINE void multiply_rows(WorkGroup group, global Workspace *w, const global float **rows, int count, int depth,
                            int panels) {
    STAY_OUT_OF_LINE();
    const int tiles = (count + TILE_SEQUENCES - 1) / TILE_SEQUENCES;
    NO_UNROLL PARALLEL_FOR(group, i, panels * tiles) {
        const int first = i % tiles * TILE_SEQUENCES;
        const global floatv *panel = w->scan_weights + i / tiles * depth * PANEL;
        global floatv *products = w->scan_products[first] + i / tiles * PANEL;
        if (count - first >= 3) multiply_tile(rows + first, 3, depth, panel, products);
        else if (count - first == 2) multiply_tile(rows + first, 2, depth, panel, products);
        else multiply_tile(rows + first, 1, depth, panel, products);
    }
}

// Returns vector `v` of a row of weight [CELL_GATES * CELL_WIDTH][PAD(CELL_WIDTH)], in which each gate is padded too.
INLINE floatv padded_weight(const global float *weight, int row, int v) {
    const int gate = row / PAD(CELL_WIDTH), unit = row % PAD(CELL_WIDTH);
    const bool exists = gate < CELL_GATES && unit < CELL_WIDTH && v < UNIT_VECTORS;
    return exists ? AS_VECTORS(weight)[(gate * CELL_WIDTH + unit) * UNIT_VECTORS + v] : 0.0f;
}

// Packs the transposed weight and the bias, and copies each sequence's first state to its record.
NOINLINE void prepare_forward(WorkGroup group, global Memory *m, Sequences *sequences, int count,
                              const global float *weight, const global float *bias, int first_state, int forward_row) {
    STAY_OUT_OF_LINE();
    global Workspace *w = &m->workspaces[group.id];
    NO_UNROLL PARALLEL_FOR(group, i, PANELS(GATE_VECTORS) * PANEL * UNIT_VECTORS) {
        const int v = i / UNIT_VECTORS, across = i % UNIT_VECTORS;
        floatv square[VEC];
        UNROLL for (int j = 0; j < VEC; j++) square[j] = padded_weight(weight, v * VEC + j, across);
        transpose_square(square);
        UNROLL for (int j = 0; j < VEC; j++)
            w->scan_weights[(v / PANEL * PAD(CELL_WIDTH) + across * VEC + j) * PANEL + v % PANEL] = square[j];
    }
    NO_UNROLL PARALLEL_FOR(group, i, GATE_VECTORS * VEC) {
        const int gate = i / PAD(CELL_WIDTH), unit = i % PAD(CELL_WIDTH);
        ((global float *)w->scan_bias)[i] = unit < CELL_WIDTH ? bias[gate * CELL_WIDTH + unit] : 0.0f;
    }
    NO_UNROLL for (int sample = sequences->next; sample < sequences->end; sample++) {
        if (!is_boundary(m, count, sample)) continue;
        global float *state = (global float *)record_of(m, forward_row, CELL_SAVED + 1, sample);
        NO_UNROLL PARALLEL_FOR(group, i, CELL_PARTS * PAD(CELL_WIDTH)) {
            const int unit = i % PAD(CELL_WIDTH), row = first_state + i / PAD(CELL_WIDTH) * CELL_WIDTH + unit;
            state[i] = unit < CELL_WIDTH ? ELEMENT(m->batch[sample / CHUNK].states, row, sample % CHUNK) : 0.0f;
        }
    }
}

NOINLINE void step_forward(WorkGroup group, global Memory *m, const Sequences *sequences, int count, int gates_row,
                           int forward_row) {
    STAY_OUT_OF_LINE();
    const global Workspace *w = &m->workspaces[group.id];
    NO_UNROLL for (int i = 0; i < sequences->running; i++) {
        const int sample = sequences->samples[i];
        const bool continues = !is_boundary(m, count, sample + 1);
        const global floatv *gates = record_of(m, gates_row, CELL_GATES, sample);
        global floatv *record = record_of(m, forward_row, CELL_SAVED + 1, sample);
        global floatv *successor = record_of(m, forward_row, CELL_SAVED + 1, sample + continues);
        NO_UNROLL PARALLEL_FOR(group, v, UNIT_VECTORS) {
            floatv input_gates[CELL_GATES], hidden_gates[CELL_GATES], saved[CELL_SAVED], next_state[CELL_PARTS];
            UNROLL for (int gate = 0; gate < CELL_GATES; gate++) {
                const int at = gate * UNIT_VECTORS + v;
                input_gates[gate] = gates[at];
                hidden_gates[gate] = w->scan_products[i][at] + w->scan_bias[at];
            }
            UNROLL for (int part = 0; part < CELL_PARTS; part++) saved[part] = record[part * UNIT_VECTORS + v];
            cell_forward(input_gates, hidden_gates, saved, next_state);
            UNROLL for (int part = CELL_PARTS; part < CELL_SAVED; part++) record[part * UNIT_VECTORS + v] = saved[part];
            record[CELL_SAVED * UNIT_VECTORS + v] = next_state[0];
            UNROLL for (int part = 0; part < CELL_PARTS; part++)
                if (continues) successor[part * UNIT_VECTORS + v] = next_state[part];
        }
    }
}

// Fills the forward records. The layer's state begins at element `first_state` of the batch's states.
INLINE void scan_forward(WorkGroup group, global Memory *m, int count, const global float *weight,
                         const global float *bias, int first_state, int gates_row, int forward_row) {
    Sequences sequences = own_sequences(group, count);
    prepare_forward(group, m, &sequences, count, weight, bias, first_state, forward_row);
    BARRIER();
    NO_UNROLL for (move_sequences(m, count, 1, &sequences); sequences.running; move_sequences(m, count, 1, &sequences)) {
        const global float *hidden[MAX_RUNNING];
        NO_UNROLL for (int i = 0; i < sequences.running; i++)
            hidden[i] = (global float *)record_of(m, forward_row, CELL_SAVED + 1, sequences.samples[i]);
        multiply_rows(group, &m->workspaces[group.id], hidden, sequences.running, PAD(CELL_WIDTH),
                      PANELS(GATE_VECTORS));
        BARRIER();
        step_forward(group, m, &sequences, count, gates_row, forward_row);
        BARRIER();
    }
}

NOINLINE void prepare_backward(WorkGroup group, global Workspace *w, const global float *weight) {
    STAY_OUT_OF_LINE();
    NO_UNROLL PARALLEL_FOR(group, i, PANELS(UNIT_VECTORS) * GATE_VECTORS * VEC) {
        const int panel = i / (GATE_VECTORS * VEC), row = i % (GATE_VECTORS * VEC);
        UNROLL for (int v = 0; v < PANEL; v++)
            w->scan_weights[i * PANEL + v] = padded_weight(weight, row, panel * PANEL + v);
    }
}

NOINLINE void step_backward(WorkGroup group, global Memory *m, const Sequences *sequences, int count, int forward_row,
                            int output_row, int backward_row) {
    STAY_OUT_OF_LINE();
    const global Workspace *w = &m->workspaces[group.id];
    NO_UNROLL for (int i = 0; i < sequences->running; i++) {
        const int sample = sequences->samples[i];
        const bool continues = !is_boundary(m, count, sample + 1);
        const global floatv *forward = record_of(m, forward_row, CELL_SAVED + 1, sample);
        const global floatv *output = record_of(m, output_row, 1, sample);
        const global floatv *successor = record_of(m, backward_row, CELL_GRADIENTS, sample + continues);
        global floatv *record = record_of(m, backward_row, CELL_GRADIENTS, sample);
        NO_UNROLL PARALLEL_FOR(group, v, UNIT_VECTORS) {
            floatv saved[CELL_SAVED], d_next_state[CELL_PARTS], gradients[CELL_GRADIENTS];
            UNROLL for (int part = 0; part < CELL_SAVED; part++) saved[part] = forward[part * UNIT_VECTORS + v];
            UNROLL for (int part = 0; part < CELL_PARTS; part++)
                d_next_state[part] = continues ? successor[part * UNIT_VECTORS + v] : 0.0f;
            d_next_state[0] += output[v];
            cell_backward(saved, d_next_state, gradients);
            UNROLL for (int part = 0; part < CELL_GRADIENTS; part++) record[part * UNIT_VECTORS + v] = gradients[part];
        }
    }
}

// Completes the gradient at each hidden state with what flows through the hidden gates.
NOINLINE void add_products(WorkGroup group, global Memory *m, const Sequences *sequences, int backward_row) {
    STAY_OUT_OF_LINE();
    NO_UNROLL for (int i = 0; i < sequences->running; i++) {
        global floatv *record = record_of(m, backward_row, CELL_GRADIENTS, sequences->samples[i]);
        PARALLEL_FOR(group, v, UNIT_VECTORS) record[v] += m->workspaces[group.id].scan_products[i][v];
    }
}

// Fills the backward records.
INLINE void scan_backward(WorkGroup group, global Memory *m, int count, const global float *weight, int forward_row,
                          int output_row, int backward_row) {
    global Workspace *w = &m->workspaces[group.id];
    Sequences sequences = own_sequences(group, count);
    prepare_backward(group, w, weight);
    NO_UNROLL for (move_sequences(m, count, -1, &sequences); sequences.running;
                   move_sequences(m, count, -1, &sequences)) {
        step_backward(group, m, &sequences, count, forward_row, output_row, backward_row);
        BARRIER();
        const global float *gates[MAX_RUNNING];
        NO_UNROLL for (int i = 0; i < sequences.running; i++)
            gates[i] = (global float *)(record_of(m, backward_row, CELL_GRADIENTS, sequences.samples[i])
                                        + CELL_PARTS * UNIT_VECTORS);
        multiply_rows(group, w, gates, sequences.running, GATE_VECTORS * VEC, PANELS(UNIT_VECTORS));
        BARRIER();
        add_products(group, m, &sequences, backward_row);
        BARRIER();
    }
    BARRIER();
}
