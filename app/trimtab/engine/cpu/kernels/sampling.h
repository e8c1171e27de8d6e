// The draws of `engine/sampling.py`, with the same noise.

enum { NOT_FINITE = -1, NOT_DRAWN = -2 };
enum { MOST_CANDIDATES = 256, CHUNK = 64 };

typedef struct {
    double temperature, candidates, top_p;
} Options;

// A number in (0, 1), hashed by SplitMix64.
INLINE double uniform(uint64_t key, uint64_t token) {
    uint64_t x = key + token * 0x9E3779B97F4A7C15;
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9;
    x = (x ^ x >> 27) * 0x94D049BB133111EB;
    return ((int64_t)((x ^ x >> 31) >> 12) + 0.5) * 0x1p-52;
}

INLINE double untied(const float *logits, int64_t token) { return logits[token] - token * 0x1p-40; }

static int64_t draw_among_best(const float *logits, int64_t vocabulary, uint64_t key, Options options) {
    int64_t count = options.candidates, found = 0, best[MOST_CANDIDATES + 1];
    for (int64_t start = 0; start < vocabulary; start += CHUNK) {
        int64_t end = MIN(start + CHUNK, vocabulary);
        if (found == count && largest(logits + start, end - start) <= logits[best[count - 1]]) continue;
        for (int64_t token = start; token < end; token++) {
            int64_t at = found;
            for (; at && logits[best[at - 1]] < logits[token]; at--) best[at] = best[at - 1];
            best[at] = token;
            found = MIN(found + 1, count);
        }
    }
    double shares[MOST_CANDIDATES], total = 0, before = 0, lead = -1;
    for (int64_t at = 0; at < count; at++)
        total += shares[at] = exp((untied(logits, best[at]) - untied(logits, best[0])) / options.temperature);
    int64_t winner = best[0];
    for (int64_t at = 0; at < count && before < options.top_p * total; before += shares[at++]) {
        double race = shares[at] / -log(uniform(key, best[at]));
        if (race > lead) lead = race, winner = best[at];
    }
    return winner;
}

// With no top-k. A winner outside the nucleus is dropped with all less likely tokens, and the rest race
// again.
static int64_t draw_any(const float *logits, int64_t vocabulary, uint64_t key, Options options,
                        float *shares) {
    float most = largest(logits, vocabulary), heat = 1 / options.temperature;
    double total = 0, dropped = -INFINITY;
#pragma omp simd reduction(+ : total)
    for (int64_t token = 0; token < vocabulary; token++)
        total += shares[token] = exponential((logits[token] - most) * heat);
    for (;;) {
        int64_t winner = 0;
        double lead = 0, before = 0;
        for (int64_t token = 0; token < vocabulary; token++) {
            double u = uniform(key, token);
            if (shares[token] <= lead * (1 - u)) continue;  // -log(u) >= 1 - u, so it cannot win
            double race = shares[token] / -log(u);
            if (race > lead && untied(logits, token) > dropped) lead = race, winner = token;
        }
        if (options.top_p >= 1) return winner;
        dropped = untied(logits, winner);
        for (int64_t token = 0; token < vocabulary; token++)
            before += untied(logits, token) > dropped ? shares[token] : 0;
        if (!before || before < options.top_p * total) return winner;
    }
}

// Draw a token for each row of `penalised`, or mark it NOT_DRAWN. `logits` are the same before penalties.
void sample(const float *logits, const float *penalised, int64_t rows, int64_t vocabulary,
            const uint64_t *keys, const Options *options, int64_t *tokens, int64_t threads) {
#pragma omp parallel for num_threads(threads) if (rows > 1)
    for (int64_t row = 0; row < rows; row++) {
        const float *own = penalised + row * vocabulary;
        float sum = 0, *shares;
#pragma omp simd reduction(+ : sum)
        for (int64_t token = 0; token < vocabulary; token++) sum += logits[row * vocabulary + token];
        tokens[row] = NOT_DRAWN;
        if (!isfinite(sum)) {
            tokens[row] = NOT_FINITE;
        } else if (!isfinite(largest(own, vocabulary)) || options[row].temperature < 1e-3) {
            continue;  // beyond float32
        } else if (options[row].candidates <= MOST_CANDIDATES) {
            tokens[row] = draw_among_best(own, vocabulary, keys[row], options[row]);
        } else if (options[row].candidates == vocabulary && (shares = malloc(4 * vocabulary))) {
            tokens[row] = draw_any(own, vocabulary, keys[row], options[row], shares);
            free(shares);
        }
    }
}
