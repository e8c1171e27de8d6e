// Matrix products with weights in float32, bfloat16 or 8 bits. Inputs and outputs are float32.
//
// Weights lie in panels of PANEL outputs, which are read once, from start to end. In 16 and 8 bits, each
// output's weights for two neighbouring inputs lie together, as the dot-product instructions want them.
// In 8 bits each group of inputs ends with its scales, and the input is rounded to 16 bits: that multiplies
// as fast as 8 would, and has room for a transformer's outliers.

#include <immintrin.h>

#if defined(__AVX512BW__) || defined(WIDE)  // WIDE lets a test run this geometry without AVX-512
enum { LANES = 16, VECTORS = 4 };
#else
enum { LANES = 8, VECTORS = 2 };
#endif
enum { PANEL = LANES * VECTORS, TILE = 6 };  // the sums of TILE rows fill the registers
enum { MOST_ROWS = 16 * TILE };              // whose inputs stay in the cache while the panels pass

typedef float Floats __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef int32_t Ints __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef union {
    float value;
    int32_t pair;
    int16_t halves[2];
} __attribute__((may_alias)) Word;

const int64_t panel_outputs = PANEL;

#if defined(__AVX512BW__)
INLINE Ints widened(const char *bytes) {
    return (Ints)_mm512_cvtepi8_epi16(_mm256_loadu_si256((void *)bytes));
}
#ifdef __AVX512VNNI__
INLINE Ints add_pairs(Ints sum, Ints a, Ints b) {
    return (Ints)_mm512_dpwssd_epi32((__m512i)sum, (__m512i)a, (__m512i)b);
}
#else
INLINE Ints add_pairs(Ints sum, Ints a, Ints b) {
    return sum + (Ints)_mm512_madd_epi16((__m512i)a, (__m512i)b);
}
#endif
#elif defined(WIDE)
INLINE Ints widened(const char *bytes) {
    Ints pairs;
    for (int i = 0; i < LANES; i++) pairs[i] = (Word){.halves = {bytes[2 * i], bytes[2 * i + 1]}}.pair;
    return pairs;
}
INLINE Ints add_pairs(Ints sum, Ints a, Ints b) {
    return sum + (a << 16 >> 16) * (b << 16 >> 16) + (a >> 16) * (b >> 16);
}
#else
INLINE Ints widened(const char *bytes) { return (Ints)_mm256_cvtepi8_epi16(_mm_loadu_si128((void *)bytes)); }
INLINE Ints add_pairs(Ints sum, Ints a, Ints b) {
    sum += (Ints)_mm256_madd_epi16((__m256i)a, (__m256i)b);
    __asm__("" : "+x"(sum));  // or the compiler regroups the additions, and runs out of registers
    return sum;
}
#endif

#if defined(__AVX512BF16__) && defined(__AVX512BW__)
#define BFLOAT16_INPUTS 1
INLINE Floats add_bfloat16_pairs(Floats sum, Ints a, Ints b) {
    return (Floats)_mm512_dpbf16_ps((__m512)sum, (__m512bh)a, (__m512bh)b);
}
#else
#ifdef WIDE
#define BFLOAT16_INPUTS 1
#else
#define BFLOAT16_INPUTS 0
#endif
INLINE Floats add_bfloat16_pairs(Floats sum, Ints a, Ints b) {
    return sum + (Floats)(a << 16) * (Floats)(b << 16) + (Floats)(a & -65536) * (Floats)(b & -65536);
}
#endif

INLINE int64_t group_bytes(int format) {
    return PANEL * (format == FLOAT32 ? 4 * GROUP : format == BFLOAT16 ? 2 * GROUP : GROUP + 4);
}

INLINE int64_t panel_bytes(const Linear *layer) {
    return scratch_words(layer->inputs) / GROUP * group_bytes(layer->format);
}

// Put a row of input in the form that `tile` reads. In 8 bits, its scale goes in its last word.
static void prepare(const Linear *layer, const float *restrict x, Word *restrict row) {
    int64_t inputs = layer->inputs, words = scratch_words(inputs);
    int16_t *halves = (int16_t *)row;
    memset(row, 0, 4 * words);
    if (layer->format == INT8) {
        const float *scales = layer->input_scales;
        float most = 1e-30f, spoiled = 0;
#pragma omp simd reduction(max : most) reduction(+ : spoiled)
        for (int64_t i = 0; i < inputs; i++) {
            float size = fabsf(x[i] * scales[i]);
            most = size > most ? size : most;
            spoiled += 0 * size;
        }
        float factor = 32767 / most;
#pragma omp simd
        for (int64_t i = 0; i < inputs; i++) halves[i] = (int32_t)rintf(x[i] * scales[i] * factor);
        row[words - 1].value = most / 32767 + spoiled;
    } else if (layer->format == BFLOAT16 && BFLOAT16_INPUTS) {
#pragma omp simd
        for (int64_t i = 0; i < inputs; i++) halves[i] = to_bfloat16(x[i]);
    } else {
        memcpy(row, x, 4 * inputs);
    }
}

INLINE Ints everywhere(Word x) { return x.pair - (Ints){}; }

// Two shifts, since a mask would take a register that the sums need.
INLINE Floats upper_halves(Ints pairs) {
    pairs >>= 16;
#ifndef WIDE
    __asm__("" : "+v"(pairs));
#endif
    return (Floats)(pairs << 16);
}

typedef struct {
    const char *weights;
    const Word *x;
    int64_t groups, stride;
    const char *ahead;  // what to fetch into the cache meanwhile
    int64_t pace;       // how many bytes of that for each 64 that are read
} Tile;

INLINE void fetch(Tile *t, int bytes_read) {
    UNROLLED(line, bytes_read / 64) {
        __builtin_prefetch(t->ahead, 0, 2);
        t->ahead += t->pace;
    }
}

// One panel times `rows` rows. It is compiled for each format and number of rows.
INLINE void tile(int format, int rows, Tile t, Floats out[TILE][VECTORS]) {
    const Word *x = t.x;
    if (format == INT8) {
        UNROLLED(r, rows)
            UNROLLED(v, VECTORS) out[r][v] = (Floats){};
        for (int64_t group = 0; group < t.groups; group++, t.weights += 4 * PANEL) {
            Ints sums[TILE][VECTORS] = {}, w[VECTORS];
            for (int i = 0; i < GROUP; i += 4) {
                fetch(&t, 4 * PANEL);
                UNROLLED(pair, 2) {
                    UNROLLED(v, VECTORS) w[v] = widened(t.weights + 2 * LANES * v);
                    UNROLLED(r, rows)
                        UNROLLED(v, VECTORS)
                            sums[r][v] = add_pairs(sums[r][v], w[v], everywhere(x[r * t.stride]));
                    x++, t.weights += 2 * PANEL;
                }
            }
            fetch(&t, 4 * PANEL);
            UNROLLED(r, rows)
                UNROLLED(v, VECTORS)
                    out[r][v] += __builtin_convertvector(sums[r][v], Floats) * ((Floats *)t.weights)[v];
        }
        UNROLLED(r, rows)
            UNROLLED(v, VECTORS) out[r][v] *= t.x[(r + 1) * t.stride - 1].value;
        return;
    }
    Floats sums[TILE][VECTORS] = {}, w[VECTORS];
    const char *end = t.weights + t.groups * group_bytes(format);
    for (; t.weights < end; t.weights += 4 * PANEL) {
        const Ints *words = (const Ints *)t.weights;
        fetch(&t, 4 * PANEL);
        if (format == BFLOAT16 && BFLOAT16_INPUTS) {
            UNROLLED(r, rows)
                UNROLLED(v, VECTORS)
                    sums[r][v] = add_bfloat16_pairs(sums[r][v], words[v], everywhere(x[r * t.stride]));
            x++;
            continue;
        }
        UNROLLED(v, VECTORS) w[v] = (Floats)(words[v] << (format == BFLOAT16 ? 16 : 0));
        UNROLLED(r, rows)
            UNROLLED(v, VECTORS) sums[r][v] += w[v] * x[r * t.stride].value;
        x++;
        if (format == FLOAT32) continue;
        __asm__("" : "+r"(words));  // so that they are loaded again, and not kept in a register
        UNROLLED(v, VECTORS) w[v] = upper_halves(words[v]);
        UNROLLED(r, rows)
            UNROLLED(v, VECTORS) sums[r][v] += w[v] * x[r * t.stride].value;
        x++;
    }
    UNROLLED(r, rows)
        UNROLLED(v, VECTORS) out[r][v] = sums[r][v];
}

#define ROWS(format, rows)           \
    case format * 8 + rows:          \
        tile(format, rows, *t, out); \
        break;
#define FORMAT(format) \
    ROWS(format, 1)    \
    ROWS(format, 2)    \
    ROWS(format, 3)    \
    ROWS(format, 4)    \
    ROWS(format, 5)    \
    ROWS(format, 6)

static
    __attribute__((noinline)) void any_tile(int format, int rows, const Tile *t, Floats out[TILE][VECTORS]) {
    switch (format * 8 + rows) {
        FORMAT(FLOAT32)
        FORMAT(BFLOAT16)
        FORMAT(INT8)
    }
}

// Threads share the panels in pairs. The two start at either end of their range and work until they meet, so
// a core that is slowed by a neighbour holds nobody up. A pair counts the panels that it has claimed.
typedef int32_t Claims;

INLINE int64_t parts_of(int64_t rows) { return (rows + MOST_ROWS - 1) / MOST_ROWS; }

// How many counters each pair needs for some products, and a cache line to keep pairs apart.
INLINE int64_t claims_per_pair(int64_t products, int64_t rows) { return products * parts_of(rows) + 16; }

// One panel times `count` rows. Meanwhile each tile fetches its share of a panel that lies `ahead` bytes on.
INLINE void multiply_panel(const Linear *layer, int64_t panel, int64_t ahead, const Word *x, int64_t count,
                           float *z, int64_t z_stride) {
    int64_t stride = scratch_words(layer->inputs), bytes = panel_bytes(layer);
    int32_t tiles = (count + TILE - 1) / TILE, width = MIN(PANEL, layer->outputs - panel * PANEL);
    int32_t height = (int32_t)count / tiles, taller = (int32_t)count % tiles, pace = (63 + tiles) / tiles;
    Tile t = {layer->panels + panel * bytes,         x,   stride / GROUP, stride,
              layer->panels + panel * bytes + ahead, pace};
    for (int32_t at = 0; at < tiles; at++, t.ahead += bytes / 64 * pace) {
        int rows = height + (at < taller);
        Floats out[TILE][VECTORS];
        any_tile(layer->format, rows, &t, out);
        for (int r = 0; r < rows; r++, z += z_stride, t.x += stride) {
            float *to = z + panel * PANEL;
            const Floats *bias = (const Floats *)layer->bias + panel * VECTORS;
            if (width == PANEL)
                UNROLLED(v, VECTORS) ((Floats *)to)[v] = out[r][v] + bias[v];
            else
                for (int i = 0; i < width; i++) to[i] = ((float *)out[r])[i] + ((const float *)bias)[i];
        }
    }
}

// z = x W^T + bias, for prepared rows. A team function, after which the threads have not yet met.
// It uses up some of `claims`, the calling thread's pair's counters, which start at 0.
static void multiply(const Linear *layer, const Word *x, int64_t rows, float *z, int64_t z_stride,
                     Claims **claims) {
    int64_t thread = omp_get_thread_num(), team = omp_get_num_threads(), parts = parts_of(rows);
    int64_t panels = (layer->outputs + PANEL - 1) / PANEL, direction = thread % 2 ? -1 : 1;
    int64_t first = panels * (thread & -2) / team, end = panels * MIN((thread | 1) + 1, team) / team;
    if (!rows) return;
    if (rows <= TILE) {  // memory is the limit, and it is fastest when read upwards
        for (int64_t panel = panels * thread / team; panel < panels * (thread + 1) / team; panel++)
            multiply_panel(layer, panel, 1536, x, rows, z, z_stride);
        return;
    }
    int64_t at_once = (end - first) / 64 + 1;
    for (int64_t part = 0; part < parts; part++, ++*claims) {
        int64_t start = rows * part / parts, count = rows * (part + 1) / parts - start;
        int64_t panel = direction > 0 ? first : end - 1, left;
        while ((left = end - first - __atomic_fetch_add(*claims, at_once, __ATOMIC_RELAXED)) > 0)
            for (left = MIN(left, at_once); left--; panel += direction)
                multiply_panel(layer, panel, direction * panel_bytes(layer),
                               x + start * scratch_words(layer->inputs), count, z + start * z_stride,
                               z_stride);
    }
}

// Apply a layer to x, [rows, inputs], giving z, [rows, outputs]. `scratch` has `scratch_words` for each row.
void linear(const Linear *layer, const float *x, int64_t rows, float *z, Word *scratch, int64_t threads) {
    Claims counters[(threads + 1) / 2][claims_per_pair(1, rows)];
    memset(counters, 0, sizeof counters);
#pragma omp parallel num_threads(threads)
    {
        Claims *claims = counters[omp_get_thread_num() / 2];
#pragma omp for
        for (int64_t row = 0; row < rows; row++)
            prepare(layer, x + row * layer->inputs, scratch + row * scratch_words(layer->inputs));
        multiply(layer, scratch, rows, z, layer->outputs, &claims);
    }
}
