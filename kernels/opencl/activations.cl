// Activations, on whole vectors. Each lets a NaN through: a run that diverges must show it.

enum { IDENTITY, RELU, TANH };

BLOCK floatv clip(floatv x, float low, float high) { return x < low ? low : x > high ? high : x; }

// e^x - 1 for |x| < 87, to about two units in the last place. PoCL's own works one element at a time.
BLOCK floatv vector_expm1(floatv x) {
    const floatv shifted = x * M_LOG2E_F + 0x1.8p23f;  // rounds to a whole number, kept in the low bits
    const floatv n = shifted - 0x1.8p23f;
    const floatv r = x - n * 0.693359375f + n * 2.12194440e-4f;  // x - n ln 2, in two exact parts
    const floatv series =
        r + r * r * (0.5f + r * (1.0f / 6 + r * (1.0f / 24 + r * (1.0f / 120 + r * (1.0f / 720 + r * (1.0f / 5040))))));
    const floatv two_to_n = PASTE(as_float, VEC)((PASTE(as_int, VEC)(shifted) + 127) << 23);
    return two_to_n * series + (two_to_n - 1.0f);
}

BLOCK floatv vector_tanh(floatv x) {
    const floatv grown = vector_expm1(2.0f * clip(x, -10.0f, 10.0f));
    return grown / (grown + 2.0f);
}

BLOCK floatv activate(int activation, floatv x) {
    return activation == RELU ? (x < 0.0f ? 0.0f : x) : activation == TANH ? vector_tanh(x) : x;
}

// The gradient at an activation's input, from the gradient at its output `y`.
BLOCK floatv activation_backward(int activation, floatv y, floatv gradient) {
    return activation == RELU ? (y > 0.0f ? gradient : 0.0f)
         : activation == TANH ? gradient * (1.0f - y * y)
                              : gradient;
}
