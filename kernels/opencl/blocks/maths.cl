// Elementwise functions of vectors. PoCL's built-in ones compute one element at a time. The activations pass a NaN on,
// so that a diverged run is noticed.

enum { IDENTITY, RELU, TANH };

#define HALF_LOG_TWO_PI 0.9189385332046727f

// The two steps compile to a maximum and a minimum.
INLINE floatv clip(floatv x, float low, float high) {
    const floatv raised = x < low ? low : x;
    return raised > high ? high : raised;
}

// Returns e^x - offset for |x| < 87, to about two units in the last place. `offset` is 0 or 1.
INLINE floatv exp_minus(floatv x, float offset) {
    const floatv shifted = x * M_LOG2E_F + 0x1.8p23f;  // rounds to a whole number, kept in the low bits
    const floatv n = shifted - 0x1.8p23f;
    const floatv r = x - n * 0.693359375f + n * 2.12194440e-4f;  // x - n ln 2, in two exact parts
    const floatv series =
        r + r * r * (0.5f + r * (1.0f / 6 + r * (1.0f / 24 + r * (1.0f / 120 + r * (1.0f / 720 + r * (1.0f / 5040))))));
    const floatv two_to_n = PASTE(as_float, VEC)((PASTE(as_int, VEC)(shifted) + 127) << 23);
    return two_to_n * series + (two_to_n - offset);
}

// Negligible results become zero, which keeps denormals out of later multiplications.
INLINE floatv vector_exp(floatv x) { return x < -60.0f ? 0.0f : exp_minus(x > 87.0f ? 87.0f : x, 0.0f); }

// x must be positive and not denormal. With x = 2^n m, ln x = n ln 2 + 2 atanh((m - 1) / (m + 1)).
INLINE floatv vector_log(floatv x) {
    const intv bits = PASTE(as_int, VEC)(x), n = (bits - 0x3f3504f3) >> 23;  // leaves m between √½ and √2
    const floatv m = PASTE(as_float, VEC)(bits - (n << 23)), s = (m - 1.0f) / (m + 1.0f), q = s * s;
    const floatv series = s * (2.0f + q * (2.0f / 3 + q * (2.0f / 5 + q * (2.0f / 7 + q * (2.0f / 9)))));
    return PASTE(convert_float, VEC)(n) * M_LN2_F + series + 0.0f * x;  // the last term passes a NaN on
}

INLINE floatv vector_pow(floatv x, float power) { return exp_minus(power * vector_log(x), 0.0f); }

// Valid for |x| <= π/2.
INLINE floatv vector_sin(floatv x) {
    const floatv q = x * x;
    const floatv tail = -1.0f / 5040 + q * (1.0f / 362880 - q * (1.0f / 39916800));
    return x + x * q * (-1.0f / 6 + q * (1.0f / 120 + q * tail));
}

INLINE floatv vector_tanh(floatv x) {
    const floatv exp_minus_one = exp_minus(2.0f * clip(x, -10.0f, 10.0f), 1.0f);
    return exp_minus_one / (exp_minus_one + 2.0f);
}

INLINE floatv activate(int activation, floatv x) {
    return activation == RELU ? (x < 0.0f ? 0.0f : x) : activation == TANH ? vector_tanh(x) : x;
}

// Returns the gradient at an activation's input, given its output `y` and the gradient at `y`.
INLINE floatv activation_backward(int activation, floatv y, floatv gradient) {
    return activation == RELU ? (y > 0.0f ? gradient : 0.0f)
         : activation == TANH ? gradient * (1.0f - y * y)
                              : gradient;
}
