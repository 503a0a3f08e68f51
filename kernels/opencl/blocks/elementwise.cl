// The elementwise functions that generated code calls. Unlike those of maths.cl, they take any float, and give what
// torch gives for zero, infinities and NaN. Denormal numbers count as zero.

#define TRUTH(condition) ((condition) ? (floatv)1.0f : (floatv)0.0f)
#define SCALAR(x) (((floatv)(x)).s0)

// A loop over `rows` times `columns` iterations, which are divided among the lanes.
#if LANES == 1
#define PARALLEL_FOR_2D(group, row, rows, column, columns) \
    NO_UNROLL for (int row = 0; row < (rows); row++) NO_UNROLL for (int column = 0; column < (columns); column++)
#else
#define PARALLEL_FOR_2D(group, row, rows, column, columns)                                        \
    NO_UNROLL for (int item = (group).lane, row = item / (columns), column = item % (columns); \
                   item < (rows) * (columns); item += LANES, row = item / (columns), column = item % (columns))
#endif

// Each is one instruction in a loop where `b` is fixed, as the limit of a clamp is.
INLINE floatv maximum(floatv a, floatv b) { return b != b ? b : b > a ? b : a; }
INLINE floatv minimum(floatv a, floatv b) { return b != b ? b : b < a ? b : a; }

// One step of argmax, in which `x` is the element at `position`.
INLINE void track_maximum(floatv x, int position, floatv *best, floatv *best_position) {
    const intv is_better = x > *best || (x != x && *best == *best);
    *best = is_better ? x : *best;
    *best_position = is_better ? (floatv)(float)position : *best_position;
}

// These three round towards minus infinity, as Python does.
INLINE floatv floor_remainder(floatv a, floatv b) {
    const floatv rest = fmod(a, b);
    return rest != 0.0f && (rest < 0.0f) != (b < 0.0f) ? rest + b : rest;
}

INLINE floatv floor_divide(floatv a, floatv b) { return b == 0.0f ? a / b : rint((a - floor_remainder(a, b)) / b); }

INLINE long integer_floor_divide(long a, long b) { return b == 0 ? 0 : a / b - (a % b != 0 && (a < 0) != (b < 0)); }

// The last two doublings before float32 overflows come from a factor of e^2.
INLINE floatv full_exp(floatv x) {
    const intv is_large = x > 87.0f;
    const floatv power = exp_minus(is_large ? (x > 89.0f ? 87.0f : x - 2.0f) : x, 0.0f);
    return x < -87.0f ? 0.0f : is_large ? power * 7.38905609893065f : power;
}

INLINE floatv full_expm1(floatv x) { return x > 87.0f ? full_exp(x) : exp_minus(x < -87.0f ? -87.0f : x, 1.0f); }

INLINE floatv full_log(floatv x) {
    return x < FLT_MIN ? (x < 0.0f ? (floatv)NAN : (floatv)-INFINITY) : x == INFINITY ? x : vector_log(x);
}

// The second term corrects for the rounding of 1 + x.
INLINE floatv full_log1p(floatv x) {
    const floatv sum = 1.0f + x;
    return full_log(sum) + (sum > 0.0f && sum < 4.0f ? (x - (sum - 1.0f)) / sum : 0.0f);
}

// Returns sin(x + quarter_turns * π/2), for 0 or 1 quarter turns. It subtracts the nearest multiple of π, in four parts
// whose products with that multiple are exact while |x| is below SINE_LIMIT.
#define SINE_LIMIT 8192.0f
INLINE floatv reduced_sin(floatv x, float quarter_turns) {
    const floatv shifted = x * M_1_PI_F + 0.5f * quarter_turns + 0x1.8p23f;  // rounds, as in exp_minus
    const floatv n = shifted - 0x1.8p23f - 0.5f * quarter_turns;
    const floatv rest = x - n * 3.140625f - n * 9.675025939941406e-4f - n * 1.5099067e-7f - n * 5.1266881e-12f;
    return vector_sin((PASTE(as_int, VEC)(shifted) & 1) != 0 ? -rest : rest);
}

NOINLINE floatv slow_sin(floatv x, bool is_cosine) { return is_cosine ? cos(x) : sin(x); }
INLINE floatv full_sin(floatv x) { return any(fabs(x) > SINE_LIMIT) ? slow_sin(x, false) : reduced_sin(x, 0.0f); }
INLINE floatv full_cos(floatv x) { return any(fabs(x) > SINE_LIMIT) ? slow_sin(x, true) : reduced_sin(x, 1.0f); }

// Near zero this is the Taylor series. Elsewhere it is formula 7.1.26 of Abramowitz and Stegun, to 1.5e-7.
INLINE floatv full_erf(floatv x) {
    const floatv q = x * x, t = 1.0f / (1.0f + 0.3275911f * fabs(x));
    const floatv tail = -1.0f / 1320 + q * (1.0f / 9360 - q * (1.0f / 75600));
    const floatv series = 1.0f + q * (-1.0f / 3 + q * (1.0f / 10 + q * (-1.0f / 42 + q * (1.0f / 216 + q * tail))));
    const floatv polynomial =
        t * (0.254829592f + t * (-0.284496736f + t * (1.421413741f + t * (-1.453152027f + t * 1.061405429f))));
    const floatv magnitude = 1.0f - polynomial * full_exp(-q);
    return q < 0.5f ? M_2_SQRTPI_F * x * series : x < 0.0f ? -magnitude : magnitude;
}

// random_uniform for a vector of indices.
INLINE floatv random_uniforms(ulong key, intv indices) {
    ulongv x;
    SPLIT_MIX(x, key, PASTE(convert_ulong, VEC)(indices));
    return PASTE(convert_float, VEC)(PASTE(convert_int, VEC)(x >> 40)) * 0x1p-24f;
}
