/* Unlike fmaxf, this passes NaN on, so that a fault does not become a plausible action. */
static inline float triga_max(float a, float b) { return (a > b || a != a) ? a : b; }

/* Unlike fminf, this passes NaN on. */
static inline float triga_min(float a, float b) { return (a < b || a != a) ? a : b; }

static inline float triga_clip(float x, float low, float high) { return triga_min(triga_max(x, low), high); }

static inline float triga_sign(float x) { return x > 0.0f ? 1.0f : x < 0.0f ? -1.0f : x; }

static inline float triga_relu(float x) { return x < 0.0f ? 0.0f : x; }

static inline float triga_leaky_relu(float x) { return x < 0.0f ? 0.01f * x : x; }

static inline float triga_elu(float x) { return x < 0.0f ? expm1f(x) : x; }

static inline float triga_selu(float x) { return 1.050701f * (x < 0.0f ? 1.6732632f * expm1f(x) : x); }

static inline float triga_sigmoid(float x) { return 1.0f / (1.0f + expf(-x)); }

static inline float triga_softplus(float x) { return triga_relu(x) + log1pf(expf(-fabsf(x))); }

static inline float triga_softsign(float x) { return x / (1.0f + fabsf(x)); }

static inline float triga_hardswish(float x) { return x * triga_clip(x + 3.0f, 0.0f, 6.0f) / 6.0f; }

static inline float triga_dot(const float *x, const float *weight, int count) {
    float sum = 0.0f;
    for (int i = 0; i < count; i++) sum += x[i] * weight[i];
    return sum;
}

/* Applies a filter of [planes][rows][columns] to the window that starts at x, in planes of [height][width]. */
static inline float triga_filter(const float *x, const float *weight, int planes, int rows, int columns,
                                 int height, int width) {
    float sum = 0.0f;
    for (int plane = 0; plane < planes; plane++)
        for (int row = 0; row < rows; row++)
            sum += triga_dot(&x[(plane * height + row) * width], &weight[(plane * rows + row) * columns], columns);
    return sum;
}

static inline float triga_sum(const float *x, int count) {
    float sum = 0.0f;
    for (int i = 0; i < count; i++) sum += x[i];
    return sum;
}

static inline float triga_product(const float *x, int count) {
    float product = 1.0f;
    for (int i = 0; i < count; i++) product *= x[i];
    return product;
}

/* The first of equal values wins, and NaN counts as the largest. */
static inline int triga_argmax(const float *x, int count) {
    int best = 0;
    for (int i = 1; i < count && x[best] == x[best]; i++)
        if (!(x[i] <= x[best])) best = i;
    return best;
}

/* The first of equal values wins, and NaN counts as the smallest. */
static inline int triga_argmin(const float *x, int count) {
    int best = 0;
    for (int i = 1; i < count && x[best] == x[best]; i++)
        if (!(x[i] >= x[best])) best = i;
    return best;
}

static inline float triga_largest(const float *x, int count) { return x[triga_argmax(x, count)]; }

static inline float triga_smallest(const float *x, int count) { return x[triga_argmin(x, count)]; }

/* Gives x a mean of 0 and a variance of 1, in place. */
static inline void triga_standardise(float *x, int count, float epsilon) {
    const float mean = triga_sum(x, count) / (float)count;
    for (int i = 0; i < count; i++) x[i] -= mean;
    const float deviation = sqrtf(triga_dot(x, x, count) / (float)count + epsilon);
    for (int i = 0; i < count; i++) x[i] /= deviation;
}
