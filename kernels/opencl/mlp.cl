// Dense networks, forward and backward, on a chunk of a batch: CHUNK samples.
//
// A chunk is stored as [feature][COLUMNS], so vectors run along the samples. Narrow layers then need no
// padding, losses vectorise, and both passes read the weights as torch lays them out.
//
// A layer's parameters are weight [outputs][PAD(inputs)], then bias [PAD(outputs)]. Padding stays zero.

#define COLUMNS (CHUNK / VEC)

// layout.py makes these.
typedef struct {
    int inputs, outputs;
    int weight, bias;  // offsets into the network's parameters
    int row;           // where its outputs start among the network's activations
} Dense;

typedef struct {
    int layers, activation;
    constant Dense *layer;
    int start;  // among the agent's parameters
} Mlp;

BLOCK Mlp layers_of(Mlp net, int first, int count) { return (Mlp){count, net.activation, net.layer + first, net.start}; }

BLOCK int activation_after(Mlp net, int layer) { return layer < net.layers - 1 ? net.activation : IDENTITY; }

// The last layer's part of a network's activations, or of their gradients.
BLOCK global floatv *output_of(Mlp net, global floatv *activations) {
    return activations + net.layer[net.layers - 1].row * COLUMNS;
}

// x [inputs][COLUMNS] to y [outputs][COLUMNS]
BLOCK void dense_forward(Team team, Dense layer, const global float *parameters, const global floatv *x,
                         int activation, global floatv *y) {
    const bool apart = VEC == 8 && activation == TANH;  // AVX2's tile leaves no registers for it
    matmul(team, (Product){layer.outputs, layer.inputs, COLUMNS, parameters + layer.weight, PAD(layer.inputs), 1,
                           x, y, BIAS_AND_ACTIVATE, apart ? IDENTITY : activation, parameters + layer.bias});
    if (apart) {
        SHARE(team, i, layer.outputs * COLUMNS) y[i] = vector_tanh(y[i]);
        BARRIER();
    }
}

// dy [outputs][COLUMNS] to dx [inputs][COLUMNS], back through the activation that made x.
BLOCK void dense_backward(Team team, Dense layer, const global float *parameters, const global floatv *x,
                          int x_activation, const global floatv *dy, global floatv *dx) {
    matmul(team, (Product){layer.inputs, layer.outputs, COLUMNS, parameters + layer.weight, 1, PAD(layer.inputs),
                           dy, dx, THROUGH_ACTIVATION, x_activation, (const global float *)x});
}

// The sum of each row of dy [PAD(rows)][COLUMNS], into `gradient` or added to it.
BLOCK void bias_gradient(Team team, const global floatv *dy, int rows, bool adds, global float *gradient) {
    KEEP_LOOP SHARE(team, v, VECTORS(rows)) {
        floatv sums[VEC];
        UNROLL for (int i = 0; i < VEC; i++) sums[i] = 0.0f;
        KEEP_LOOP for (int c = 0; c < COLUMNS; c++)
            UNROLL for (int i = 0; i < VEC; i++) sums[i] += dy[(v * VEC + i) * COLUMNS + c];
        AS_VECTORS(gradient)[v] = without_padding(sum_each(sums), v, rows) + (adds ? AS_VECTORS(gradient)[v] : 0.0f);
    }
    BARRIER();
}

// The layer's part of `gradient`. dy is zero for padding samples. turned is scratch, [CHUNK][VECTORS(inputs)].
BLOCK void dense_gradient(Team team, Dense layer, const global floatv *x, const global floatv *dy,
                          global floatv *turned, bool adds, global float *gradient) {
    bias_gradient(team, dy, layer.outputs, adds, gradient + layer.bias);
    transpose(team, x, turned, layer.inputs, COLUMNS);
    matmul(team, (Product){layer.outputs, BATCH < CHUNK ? BATCH : CHUNK, VECTORS(layer.inputs),
                           (const global float *)dy, CHUNK, 1, turned, AS_VECTORS(gradient + layer.weight),
                           adds ? ADD : PLAIN, IDENTITY, 0});
}

// Fills `activations` with every layer's outputs, and returns the last layer's.
ROUTINE global floatv *mlp_forward(Team team, Mlp net, const global float *parameters, const global floatv *input,
                                   global floatv *activations) {
    KEEP_LOOP for (int l = 0; l < net.layers; l++) {
        const Dense layer = net.layer[l];
        dense_forward(team, layer, parameters + net.start, input, activation_after(net, l),
                      activations + layer.row * COLUMNS);
        input = activations + layer.row * COLUMNS;
    }
    return output_of(net, activations);
}

// From the gradient at output_of(net, deltas), fills the rest of `deltas`, which is shaped like `activations`.
ROUTINE void mlp_backward(Team team, Mlp net, const global float *parameters, const global floatv *activations,
                          global floatv *deltas) {
    KEEP_LOOP for (int l = net.layers - 1; l > 0; l--) {
        const Dense layer = net.layer[l], below = net.layer[l - 1];
        dense_backward(team, layer, parameters + net.start, activations + below.row * COLUMNS, net.activation,
                       deltas + layer.row * COLUMNS, deltas + below.row * COLUMNS);
    }
}

// The gradient at `count` inputs from number `first`, after mlp_backward.
BLOCK void mlp_input_gradient(Team team, Mlp net, const global float *parameters, const global floatv *deltas,
                              int first, int count, global floatv *gradient) {
    const Dense layer = net.layer[0];
    matmul(team, (Product){count, layer.outputs, COLUMNS, parameters + net.start + layer.weight + first, 1,
                           PAD(layer.inputs), deltas, gradient, PLAIN, IDENTITY, 0});
}

// The gradient of every parameter, after mlp_backward.
ROUTINE void mlp_gradient(Team team, Mlp net, const global floatv *input, const global floatv *activations,
                          const global floatv *deltas, global floatv *turned, bool adds, global float *gradient) {
    KEEP_LOOP for (int l = 0; l < net.layers; l++) {
        const Dense layer = net.layer[l];
        dense_gradient(team, layer, input, deltas + layer.row * COLUMNS, turned, adds, gradient + net.start);
        input = activations + layer.row * COLUMNS;
    }
}

// The forward pass for one sample, with vectors along the features. input is [PAD(inputs)], zero-padded.
BLOCK global float *mlp_forward_one(Team team, Mlp net, const global float *parameters, const global float *input,
                                    global float *activations) {
    parameters += net.start;
    KEEP_LOOP for (int l = 0; l < net.layers; l++) {
        const Dense layer = net.layer[l];
        const global floatv *weight = AS_VECTORS(parameters + layer.weight);
        KEEP_LOOP SHARE(team, v, VECTORS(layer.outputs)) {
            floatv sums[VEC];
            UNROLL for (int i = 0; i < VEC; i++) sums[i] = 0.0f;
            KEEP_LOOP for (int k = 0; k < VECTORS(layer.inputs); k++)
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
