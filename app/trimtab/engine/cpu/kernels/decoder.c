// A decoder's whole forward pass in one call, for GPT-2 and for Llama and its kin. Activations are float32.
// This is the one file that is compiled.

#include "common.h"
#include "linear.h"
#include "attention.h"
#include "edits.h"
#include "sampling.h"

typedef struct {
    const float *gain;  // NULL for no norm at all
    const float *bias;  // NULL for an RMS norm
    float epsilon;
} Norm;

typedef struct {
    Norm attention_norm, mlp_norm, query_norm, key_norm;
    Linear layers[7];  // those into attention, the one out of it, those into the MLP, and the one out of that
    Cache cache;
    float scale;
} Block;

typedef struct {
    const Block *blocks;
    int64_t depth, width, heads;
    int64_t into_attention, into_mlp;   // how many layers: 1 and 1 with GELU, or 3 and 2 with gated SiLU
    const void *embedding, *positions;  // in the cache's format
    const float *frequencies;           // of rotary embeddings, if there is no table of positions
    float rotary_scale;
    Norm final_norm;
    Linear head;
    const float *mean_row;  // what the head's weight lacks
} Decoder;

// Each thread has a copy.
typedef struct {
    const Decoder *model;
    const Token *tokens;
    int64_t count;
    float *hidden, *x, *z;  // for each token: the residual stream, a layer's input, and some layers' outputs
    int64_t x_width, z_width;
    Word *prepared;
    float *turns;   // each token's rotary cosines and sines
    float *shares;  // the thread's scratch for attention
    Claims *claims;
} Pass;

#define EACH_TOKEN(pass) _Pragma("omp for") for (int64_t t = 0; t < (pass)->count; t++)

static void normalise(const Norm *norm, const float *x, float *out, int64_t width) {
    float mean = 0, squares = 0;
    if (norm->bias) {
#pragma omp simd reduction(+ : mean)
        for (int64_t i = 0; i < width; i++) mean += x[i];
        mean /= width;
    }
#pragma omp simd reduction(+ : squares)
    for (int64_t i = 0; i < width; i++) squares += (x[i] - mean) * (x[i] - mean);
    float factor = 1 / sqrtf(squares / width + norm->epsilon);
#pragma omp simd
    for (int64_t i = 0; i < width; i++) out[i] = (x[i] - mean) * factor * norm->gain[i];
    if (!norm->bias) return;
#pragma omp simd
    for (int64_t i = 0; i < width; i++) out[i] += norm->bias[i];
}

// Normalise some heads of queries or keys, if the model does, and rotate them to their token's position.
static void rotate(const Norm *norm, float *z, int64_t heads, int64_t size, const float *turns) {
    for (int64_t half = size / 2; heads--; z += size) {
        if (norm->gain) normalise(norm, z, z, size);
#pragma omp simd
        for (int64_t i = 0; i < half; i++) {
            float a = z[i], b = z[half + i];
            z[i] = a * turns[i] - b * turns[half + i];
            z[half + i] = b * turns[i] + a * turns[half + i];
        }
    }
}

static void activate(const float *z, float *out, int64_t width, int gated) {
    if (gated) {
#pragma omp simd
        for (int64_t i = 0; i < width; i++) out[i] = z[i] / (1 + exponential(-z[i])) * z[width + i];
    } else {  // GELU's tanh approximation, as a sigmoid
#pragma omp simd
        for (int64_t i = 0; i < width; i++)
            out[i] = z[i] / (1 + exponential(z[i] * (-1.59576912f - 0.0713548163f * z[i] * z[i])));
    }
}

static void embed(const Pass *p) {
    const Decoder *m = p->model;
    int64_t format = m->blocks->cache.format, half = m->blocks->cache.size / 2;
    EACH_TOKEN(p) {
        const Token *token = p->tokens + t;
        float *hidden = p->hidden + t * m->width, *turns = p->turns + t * 2 * half;
        for (int64_t i = 0; i < m->width; i++)
            hidden[i] = load(m->embedding, token->token * m->width + i, format);
        apply(token->edit, m->depth * (m->into_attention + m->into_mlp + 2), hidden, m->width);
        for (int64_t i = 0; m->positions && i < m->width; i++)
            hidden[i] += load(m->positions, token->position * m->width + i, format);
        for (int64_t i = 0; m->frequencies && i < half; i++) {
            turns[i] = cosf(token->position * m->frequencies[i]) * m->rotary_scale;
            turns[half + i] = sinf(token->position * m->frequencies[i]) * m->rotary_scale;
        }
    }
}

// Apply some layers to `x`. Their outputs go side by side in `z`, each edited at its site, from `site` on.
static void project(Pass *p, const Linear *layers, int64_t count, int64_t site) {
    int64_t words = scratch_words(layers->inputs);
    EACH_TOKEN(p)
        for (int64_t n = 0; n < count; n++)
            prepare(layers + n, p->x + t * p->x_width, p->prepared + (n * p->count + t) * words);
    for (int64_t n = 0, column = 0; n < count; column += layers[n++].outputs)
        multiply(layers + n, p->prepared + n * p->count * words, p->count, p->z + column, p->z_width,
                 &p->claims);
#pragma omp barrier
    EACH_TOKEN(p)
        for (int64_t n = 0, column = 0; n < count; column += layers[n++].outputs)
            apply(p->tokens[t].edit, site + n, p->z + t * p->z_width + column, layers[n].outputs);
}

INLINE void add_to_stream(const Pass *p, int64_t t) {
    int64_t width = p->model->width;
#pragma omp simd
    for (int64_t i = 0; i < width; i++) p->hidden[t * width + i] += p->z[t * p->z_width + i];
}

static void run_block(Pass *p, int64_t number) {
    const Decoder *m = p->model;
    const Block *b = m->blocks + number;
    const Cache *cache = &b->cache;
    int64_t out_of_attention = m->into_attention, out_of_mlp = out_of_attention + 1 + m->into_mlp;
    int64_t site = number * (out_of_mlp + 1), norm_site = m->depth * (out_of_mlp + 1) + 1 + number;
    int64_t width = m->width, size = cache->size;

    EACH_TOKEN(p) {
        normalise(&b->attention_norm, p->hidden + t * width, p->x + t * p->x_width, width);
        apply(p->tokens[t].edit, norm_site, p->x + t * p->x_width, width);
    }
    project(p, b->layers, m->into_attention, site);
    EACH_TOKEN(p) {
        float *query = p->z + t * p->z_width, *key = query + m->heads * size;
        if (m->frequencies) {
            rotate(&b->query_norm, query, m->heads, size, p->turns + t * size);
            rotate(&b->key_norm, key, cache->heads, size, p->turns + t * size);
        }
        remember(cache, p->tokens[t].slots[p->tokens[t].position], key, key + cache->heads * size);
    }
    // Head by head, so that a long prompt's keys stay in the core's cache.
#pragma omp for collapse(2) schedule(dynamic, (p->count + 3) / 4)
    for (int64_t head = 0; head < m->heads; head++)
        for (int64_t t = 0; t < p->count; t++)
            attend(cache, head / (m->heads / cache->heads), p->tokens + t,
                   p->z + t * p->z_width + head * size, b->scale, p->shares,
                   p->x + t * p->x_width + head * size);
    project(p, b->layers + out_of_attention, 1, site + out_of_attention);

    EACH_TOKEN(p) {
        add_to_stream(p, t);
        normalise(&b->mlp_norm, p->hidden + t * width, p->x + t * p->x_width, width);
    }
    project(p, b->layers + out_of_attention + 1, m->into_mlp, site + out_of_attention + 1);
    EACH_TOKEN(p)
        activate(p->z + t * p->z_width, p->x + t * p->x_width, b->layers[out_of_mlp].inputs, m->into_mlp > 1);
    project(p, b->layers + out_of_mlp, 1, site + out_of_mlp);
    EACH_TOKEN(p) {
        add_to_stream(p, t);
        apply(p->tokens[t].edit, norm_site + m->depth, p->hidden + t * width, width);
    }
}

static void predict(Pass *p, const int64_t *places, int64_t count, float *logits) {
    const Decoder *m = p->model;
#pragma omp for
    for (int64_t row = 0; row < count; row++) {
        normalise(&m->final_norm, p->hidden + places[row] * m->width, p->x + row * p->x_width, m->width);
        prepare(&m->head, p->x + row * p->x_width, p->prepared + row * scratch_words(m->width));
    }
    multiply(&m->head, p->prepared, count, logits, m->head.outputs, &p->claims);
#pragma omp barrier
#pragma omp for
    for (int64_t row = 0; row < count; row++) {
        float shared = dot(p->x + row * p->x_width, m->mean_row, m->width);
#pragma omp simd
        for (int64_t token = 0; token < m->head.outputs; token++)
            logits[row * m->head.outputs + token] += shared;
    }
}

// Run tokens into the KV cache, and give the logits after those at `places`. Return 0 if memory ran out.
int forward(const Decoder *m, const Token *tokens, int64_t count, const int64_t *places, int64_t place_count,
            float *logits, int64_t threads) {
    const Cache *cache = &m->blocks->cache;
    int64_t inner = m->blocks->layers[m->into_attention + 1].outputs;
    Pass p = {m, tokens, count};
    p.x_width = scratch_words(MAX(MAX(m->width, inner), m->heads * cache->size));
    p.z_width =
        scratch_words(MAX(MAX(m->width, m->into_mlp * inner), (m->heads + 2 * cache->heads) * cache->size));
    int64_t longest = 0, claims = claims_per_pair(7 * m->depth + 1, count);
    for (int64_t t = 0; t < count; t++) longest = MAX(longest, scratch_words(tokens[t].position + 1));
    int64_t words = MAX(p.x_width, m->into_attention * scratch_words(m->width));
    float *memory = malloc(4 * (count * (p.x_width + p.z_width + words + m->width + cache->size) +
                                threads * (longest + claims)));
    if (!memory) return 0;
    p.x = memory;
    p.z = p.x + count * p.x_width;
    p.hidden = p.z + count * p.z_width;
    p.turns = p.hidden + count * m->width;
    p.shares = p.turns + count * cache->size;
    p.prepared = (Word *)(p.shares + threads * longest);
    p.claims = memset(p.prepared + count * words, 0, 4 * threads * claims);
#pragma omp parallel num_threads(threads) firstprivate(p)
    {
        p.shares += omp_get_thread_num() * longest;
        p.claims += omp_get_thread_num() / 2 * claims;
        embed(&p);
        for (int64_t number = 0; number < m->depth; number++) run_block(&p, number);
        predict(&p, places, place_count, logits);
    }
    free(memory);
    return 1;
}
