// Attention that reads one block's KV cache in place.

enum { PAGE = 16 };

typedef struct {
    void *keys;    // [pages, heads, size, PAGE]
    void *values;  // [slots, heads, size]
    int64_t heads, size, format;
} Cache;

typedef struct {
    int64_t token, position;
    const int64_t *slots;  // of its text, up to its own
    const struct Edit *edit;
} Token;

static void remember(const Cache *cache, int64_t slot, const float *key, const float *value) {
    int64_t width = cache->heads * cache->size;
    for (int64_t i = 0; i < width; i++) {
        store(cache->keys, (slot / PAGE * width + i) * PAGE + slot % PAGE, cache->format, key[i]);
        store(cache->values, slot * width + i, cache->format, value[i]);
    }
}

INLINE void fetch_values(const void *values, int64_t at, int64_t count, int format) {
    int64_t bytes = format == FLOAT32 ? 4 : 2;
    for (int64_t i = 0; i < count * bytes; i += 64)
        __builtin_prefetch((const char *)values + at * bytes + i, 0, 2);
}

INLINE Floats load_lanes(const void *values, int64_t at, int format) {
    typedef uint16_t Halves __attribute__((vector_size(2 * LANES), aligned(2), may_alias));
    if (format == FLOAT32) return *(const Floats *)((const float *)values + at);
    return (Floats)(__builtin_convertvector(*(const Halves *)((const uint16_t *)values + at), Ints) << 16);
}

// The query's products with the keys of `count` slots. A page's are computed together, used or not.
INLINE void score(int format, Cache c, int64_t head, const int64_t *slots, int64_t count, const float *query,
                  float *scores) {
    enum { ACROSS = PAGE / LANES };
    for (int64_t at = 0; at < count;) {
        int64_t first = slots[at], keys = (first / PAGE * c.heads + head) * c.size * PAGE;
        int64_t next = (slots[MIN(at + PAGE, count - 1)] / PAGE * c.heads + head) * c.size * PAGE;
        Floats sums[4][ACROSS] = {};
        for (int64_t i = 0; i < c.size; i += 4) {
            fetch_values(c.keys, next + i * PAGE, 4 * PAGE, format);
            UNROLLED(n, 4 * ACROSS)
                sums[n / ACROSS][n % ACROSS] +=
                    query[i + n / ACROSS] * load_lanes(c.keys, keys + i * PAGE + n * LANES, format);
        }
        Floats page[ACROSS];
        for (int n = 0; n < ACROSS; n++) page[n] = (sums[0][n] + sums[1][n]) + (sums[2][n] + sums[3][n]);
        for (; at < count && slots[at] >> 4 == first >> 4; at++) {
            scores[at] = ((float *)page)[slots[at] & 15];
            fetch_values(c.values, (slots[at] * c.heads + head) * c.size, c.size, format);
        }
    }
}

// The sum of the slots' values, each times its share.
INLINE void mix(int format, Cache c, int64_t head, const int64_t *slots, int64_t count, const float *shares,
                float *out) {
    enum { RUN = 64 };
    int64_t done = 0, width = c.heads * c.size, start = head * c.size;
    for (; done + RUN <= c.size; done += RUN) {
        Floats sums[RUN / LANES] = {};
        for (int64_t at = 0; at < count; at++) {
            UNROLLED(n, RUN / LANES)
                sums[n] +=
                    shares[at] * load_lanes(c.values, slots[at] * width + start + done + n * LANES, format);
        }
        UNROLLED(n, RUN / LANES) ((Floats *)(out + done))[n] = sums[n];
    }
    memset(out + done, 0, 4 * (c.size - done));
    for (int64_t at = 0; at < count && done < c.size; at++) {
#pragma omp simd
        for (int64_t i = done; i < c.size; i++)
            out[i] += shares[at] * load(c.values, slots[at] * width + start + i, format);
    }
}

// One head's attention for one token, whose own key and value are already cached. `shares` is scratch.
static void attend(const Cache *cache, int64_t head, const Token *token, const float *query, float scale,
                   float *shares, float *out) {
    int64_t count = token->position + 1;
    if (cache->format == FLOAT32) score(FLOAT32, *cache, head, token->slots, count, query, shares);
    else score(BFLOAT16, *cache, head, token->slots, count, query, shares);
    float most = largest(shares, count), total = 0;
#pragma omp simd reduction(+ : total)
    for (int64_t at = 0; at < count; at++) total += shares[at] = exponential((shares[at] - most) * scale);
    if (cache->format == FLOAT32) mix(FLOAT32, *cache, head, token->slots, count, shares, out);
    else mix(BFLOAT16, *cache, head, token->slots, count, shares, out);
#pragma omp simd
    for (int64_t i = 0; i < cache->size; i++) out[i] /= total;
}
