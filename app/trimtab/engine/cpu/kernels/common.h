// The base of all kernels. `structures.py` declares the same structures for Python.
//
// No sum's order depends on the batch or on the number of threads, so a token gets the same bits alone and
// among others. A function marked "team" must be called by every thread of an OpenMP team.

#include <math.h>
#include <omp.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define INLINE static inline __attribute__((always_inline))
#define PRAGMA(text) _Pragma(#text)
#define UNROLLED(i, count) PRAGMA(GCC unroll 8) for (int i = 0; i < (count); i++)
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

enum { FLOAT32, BFLOAT16, INT8 };
enum { GROUP = 64 };  // inputs whose 8-bit weights share a scale. A layer's inputs are padded to a multiple

typedef struct {
    const char *panels;
    const float *bias;          // padded to whole panels
    const float *input_scales;  // for INT8
    int64_t inputs, outputs, format;
} Linear;

// The 32-bit words of scratch that a layer needs for each row of its input.
INLINE int64_t scratch_words(int64_t inputs) { return (inputs + GROUP - 1) / GROUP * GROUP + 16; }

INLINE float from_bits(uint32_t bits) {
    float x;
    memcpy(&x, &bits, 4);
    return x;
}

INLINE uint32_t to_bits(float x) {
    uint32_t bits;
    memcpy(&bits, &x, 4);
    return bits;
}

INLINE uint16_t to_bfloat16(float x) {
    uint32_t bits = to_bits(x);
    return x != x ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

// expf to 2 ulp, in a form that the compiler can vectorise. It saturates at e^-60 and e^60, which keeps its
// products clear of the slow subnormal numbers, and it passes NaN on.
INLINE float exponential(float x) {
    const float rounder = 12582912;  // adding 1.5 * 2^23 leaves the nearest integer in the lowest bits
    x = x < -60 ? -60 : x > 60 ? 60 : x;
    float rounded = x * 1.44269504f + rounder, n = rounded - rounder;
    float r = x - n * 0.693359375f + n * 2.12194440e-4f;
    float tail = 1 / 24.f + r * (1 / 120.f + r * (1 / 720.f + r * (1 / 5040.f)));
    return (1 + r * (1 + r * (0.5f + r * (1 / 6.f + r * tail)))) * from_bits((to_bits(rounded) + 127) << 23);
}

// A value of the KV cache or of an embedding, which are in FLOAT32 or BFLOAT16.
INLINE float load(const void *values, int64_t at, int format) {
    return format == FLOAT32 ? ((const float *)values)[at]
                             : from_bits((uint32_t)((const uint16_t *)values)[at] << 16);
}

INLINE void store(void *values, int64_t at, int format, float x) {
    if (format == FLOAT32) ((float *)values)[at] = x;
    else ((uint16_t *)values)[at] = to_bfloat16(x);
}

INLINE float largest(const float *x, int64_t count) {
    float most = -INFINITY;
#pragma omp simd reduction(max : most)
    for (int64_t i = 0; i < count; i++) most = x[i] > most ? x[i] : most;
    return most;
}

INLINE float dot(const float *a, const float *b, int64_t count) {
    float sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int64_t i = 0; i < count; i++) sum += a[i] * b[i];
    return sum;
}
