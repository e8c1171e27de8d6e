// Edits as data, as `engine/edits.py` defines them. Sites are numbered in the order of `Shape.editable`.

typedef struct {
    int64_t site;
    const float *push, *probe;
    float floor;
} Gate;

typedef struct Edit {
    const int64_t *starts;  // where each site's units start in the next three, and where the last ones end
    const int64_t *columns;
    const float *scales, *shifts;
    const Gate *gates;
    int64_t gate_count;
} Edit;

// Edit one token's output of a site, in place.
static void apply(const Edit *edit, int64_t site, float *z, int64_t width) {
    if (!edit) return;
    const Gate *gates = edit->gates;
    float present[edit->gate_count + 1];
    for (int64_t g = 0; g < edit->gate_count; g++)
        present[g] = gates[g].site == site ? dot(z, gates[g].probe, width) - gates[g].floor : 0;
    for (int64_t g = 0; g < edit->gate_count; g++) {
        if (present[g] <= 0) continue;
#pragma omp simd
        for (int64_t i = 0; i < width; i++) z[i] += present[g] * gates[g].push[i];
    }
    for (int64_t at = edit->starts[site]; at < edit->starts[site + 1]; at++)
        z[edit->columns[at]] = z[edit->columns[at]] * edit->scales[at] + edit->shifts[at];
}
