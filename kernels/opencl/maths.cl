// Functions of whole vectors: PoCL's own work one element at a time.
// Activations let a NaN through, since a run that diverges must show it.

enum { IDENTITY, RELU, TANH };

#define HALF_LOG_TWO_PI 0.9189385332046727f

// In two steps, which compile to a maximum and a minimum.
BLOCK floatv clip(floatv x, float low, float high) {
    const floatv raised = x < low ? low : x;
    return raised > high ? high : raised;
}

// e^x - less for |x| < 87, to about two units in the last place. `less` is 0 or 1.
BLOCK floatv exp_less(floatv x, float less) {
    const floatv shifted = x * M_LOG2E_F + 0x1.8p23f;  // rounds to a whole number, kept in the low bits
    const floatv n = shifted - 0x1.8p23f;
    const floatv r = x - n * 0.693359375f + n * 2.12194440e-4f;  // x - n ln 2, in two exact parts
    const floatv series =
        r + r * r * (0.5f + r * (1.0f / 6 + r * (1.0f / 24 + r * (1.0f / 120 + r * (1.0f / 720 + r * (1.0f / 5040))))));
    const floatv two_to_n = PASTE(as_float, VEC)((PASTE(as_int, VEC)(shifted) + 127) << 23);
    return two_to_n * series + (two_to_n - less);
}

// Zero for what is negligible, which keeps denormals out of later products.
BLOCK floatv vector_exp(floatv x) { return x < -60.0f ? 0.0f : exp_less(x > 87.0f ? 87.0f : x, 0.0f); }

// For normal, positive x. With x = 2^n m, it is n ln 2 + 2 atanh((m - 1) / (m + 1)).
BLOCK floatv vector_log(floatv x) {
    const intv bits = PASTE(as_int, VEC)(x), n = (bits - 0x3f3504f3) >> 23;  // leaves m between √½ and √2
    const floatv m = PASTE(as_float, VEC)(bits - (n << 23)), s = (m - 1.0f) / (m + 1.0f), q = s * s;
    const floatv series = s * (2.0f + q * (2.0f / 3 + q * (2.0f / 5 + q * (2.0f / 7 + q * (2.0f / 9)))));
    return PASTE(convert_float, VEC)(n) * M_LN2_F + series + 0.0f * x;  // the last term passes a NaN on
}

BLOCK floatv vector_pow(floatv x, float power) { return exp_less(power * vector_log(x), 0.0f); }

// For |x| <= π/2.
BLOCK floatv vector_sin(floatv x) {
    const floatv q = x * x;
    const floatv tail = -1.0f / 5040 + q * (1.0f / 362880 - q * (1.0f / 39916800));
    return x + x * q * (-1.0f / 6 + q * (1.0f / 120 + q * tail));
}

BLOCK floatv vector_tanh(floatv x) {
    const floatv grown = exp_less(2.0f * clip(x, -10.0f, 10.0f), 1.0f);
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
