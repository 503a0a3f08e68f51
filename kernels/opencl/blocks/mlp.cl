// The forward and backward passes of dense networks, on one chunk of a batch: CHUNK samples.
//
// A chunk is stored as [feature][COLUMNS], so vectors run along the samples. Narrow layers then need no padding, losses
// vectorise, and both passes read the weights in torch's layout.
//
// A layer's parameters are weight [outputs][PAD(inputs)], then bias [PAD(outputs)]. Padding stays zero. A network's
// `activations`, and their gradients `deltas`, are [UNITS][COLUMNS], layer after layer.

#define COLUMNS (CHUNK / VEC)

// layout.py fills these in.
typedef struct {
    int inputs, outputs;
    int weight, bias;  // offsets into the network's parameters
    int row;           // the first row of its outputs in the network's activations
} Dense;

typedef struct {
    int layers, activation;
    constant Dense *layer;
    int start;  // its offset in the agent's parameters
} Mlp;

INLINE Mlp layers_of(Mlp net, int first, int count) {
    return (Mlp){count, net.activation, net.layer + first, net.start};
}

INLINE int activation_after(Mlp net, int layer) { return layer < net.layers - 1 ? net.activation : IDENTITY; }

// Returns the last layer's part of a network's activations or deltas.
INLINE global floatv *output_of(Mlp net, global floatv *activations) {
    return activations + net.layer[net.layers - 1].row * COLUMNS;
}

// Computes y [outputs][COLUMNS] from x [inputs][COLUMNS].
INLINE void dense_forward(WorkGroup group, Dense layer, const global float *parameters, const global floatv *x,
                          int activation, global floatv *y) {
    const bool separate_tanh = VEC == 8 && activation == TANH;  // AVX2's tile leaves no registers for tanh
    matmul(group, (Matmul){layer.outputs, layer.inputs, COLUMNS, parameters + layer.weight, PAD(layer.inputs), 1, x, y,
                           BIAS_AND_ACTIVATE, separate_tanh ? IDENTITY : activation, parameters + layer.bias});
    if (separate_tanh) {
        PARALLEL_FOR(group, i, layer.outputs * COLUMNS) y[i] = vector_tanh(y[i]);
        BARRIER();
    }
}

// Computes dx [inputs][COLUMNS] from dy [outputs][COLUMNS], back through the activation that produced x.
INLINE void dense_backward(WorkGroup group, Dense layer, const global float *parameters, const global floatv *x,
                           int x_activation, const global floatv *dy, global floatv *dx) {
    matmul(group, (Matmul){layer.inputs, layer.outputs, COLUMNS, parameters + layer.weight, 1, PAD(layer.inputs), dy,
                           dx, ACTIVATION_BACKWARD, x_activation, (const global float *)x});
}

// Sums each row of dy [PAD(rows)][COLUMNS] into gradient [PAD(rows)].
INLINE void bias_gradient(WorkGroup group, const global floatv *dy, int rows, bool accumulate, global float *gradient) {
    NO_UNROLL PARALLEL_FOR(group, v, VECTORS(rows)) {
        floatv sums[VEC];
        UNROLL for (int i = 0; i < VEC; i++) sums[i] = 0.0f;
        NO_UNROLL for (int c = 0; c < COLUMNS; c++)
            UNROLL for (int i = 0; i < VEC; i++) sums[i] += dy[(v * VEC + i) * COLUMNS + c];
        AS_VECTORS(gradient)[v] =
            without_padding(sum_each(sums), v, rows) + (accumulate ? AS_VECTORS(gradient)[v] : 0.0f);
    }
    BARRIER();
}

// Computes the layer's part of `gradient` from x [inputs][COLUMNS] and dy [outputs][COLUMNS]. dy is zero for padding
// samples. transposed [CHUNK][VECTORS(inputs)] is scratch.
INLINE void dense_gradient(WorkGroup group, Dense layer, const global floatv *x, const global floatv *dy,
                           global floatv *transposed, bool accumulate, global float *gradient) {
    bias_gradient(group, dy, layer.outputs, accumulate, gradient + layer.bias);
    transpose(group, x, transposed, layer.inputs, COLUMNS);
    matmul(group,
           (Matmul){layer.outputs, BATCH < CHUNK ? BATCH : CHUNK, VECTORS(layer.inputs), (const global float *)dy,
                    CHUNK, 1, transposed, AS_VECTORS(gradient + layer.weight), accumulate ? ACCUMULATE : STORE,
                    IDENTITY, 0});
}

// Fills `activations` from input [inputs][COLUMNS], and returns the last layer's outputs.
NOINLINE global floatv *mlp_forward(WorkGroup group, Mlp net, const global float *parameters,
                                    const global floatv *input, global floatv *activations) {
    NO_UNROLL for (int l = 0; l < net.layers; l++) {
        const Dense layer = net.layer[l];
        dense_forward(group, layer, parameters + net.start, input, activation_after(net, l),
                      activations + layer.row * COLUMNS);
        input = activations + layer.row * COLUMNS;
    }
    return output_of(net, activations);
}

// Backpropagates the gradient at output_of(net, deltas) into the rest of `deltas`.
NOINLINE void mlp_backward(WorkGroup group, Mlp net, const global float *parameters, const global floatv *activations,
                           global floatv *deltas) {
    NO_UNROLL for (int l = net.layers - 1; l > 0; l--) {
        const Dense layer = net.layer[l], below = net.layer[l - 1];
        dense_backward(group, layer, parameters + net.start, activations + below.row * COLUMNS, net.activation,
                       deltas + layer.row * COLUMNS, deltas + below.row * COLUMNS);
    }
}

// After mlp_backward, computes gradient [count][COLUMNS] at the `count` inputs from `first`.
INLINE void mlp_input_gradient(WorkGroup group, Mlp net, const global float *parameters, const global floatv *deltas,
                               int first, int count, global floatv *gradient) {
    const Dense layer = net.layer[0];
    matmul(group, (Matmul){count, layer.outputs, COLUMNS, parameters + net.start + layer.weight + first, 1,
                           PAD(layer.inputs), deltas, gradient, STORE, IDENTITY, 0});
}

// After mlp_backward, computes the gradient of every parameter.
NOINLINE void mlp_gradient(WorkGroup group, Mlp net, const global floatv *input, const global floatv *activations,
                           const global floatv *deltas, global floatv *transposed, bool accumulate,
                           global float *gradient) {
    NO_UNROLL for (int l = 0; l < net.layers; l++) {
        const Dense layer = net.layer[l];
        dense_gradient(group, layer, input, deltas + layer.row * COLUMNS, transposed, accumulate, gradient + net.start);
        input = activations + layer.row * COLUMNS;
    }
}

// The forward pass for one sample, with vectors along the features. input is [PAD(inputs)], zero-padded.
INLINE global float *mlp_forward_one(WorkGroup group, Mlp net, const global float *parameters,
                                     const global float *input, global float *activations) {
    parameters += net.start;
    NO_UNROLL for (int l = 0; l < net.layers; l++) {
        const Dense layer = net.layer[l];
        const global floatv *weight = AS_VECTORS(parameters + layer.weight);
        NO_UNROLL PARALLEL_FOR(group, v, VECTORS(layer.outputs)) {
            floatv sums[VEC];
            UNROLL for (int i = 0; i < VEC; i++) sums[i] = 0.0f;
            NO_UNROLL for (int k = 0; k < VECTORS(layer.inputs); k++)
                UNROLL for (int i = 0; i < VEC; i++)
                    if (layer.outputs % VEC == 0 || v * VEC + i < layer.outputs)
                        sums[i] += weight[(v * VEC + i) * VECTORS(layer.inputs) + k] * AS_VECTORS(input)[k];
            const floatv bias = AS_VECTORS(parameters + layer.bias)[v];
            AS_VECTORS(activations + layer.row)[v] = activate(activation_after(net, l), sum_each(sums) + bias);
        }
        BARRIER();
        input = activations + layer.row;
    }
    return activations + net.layer[net.layers - 1].row;
}
