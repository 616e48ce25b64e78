// Raw head outputs to candidates. One thread for each anchor; only those that pass the threshold decode a box.

template <typename T>
struct Values {
    const T* first;
    long long step;

    __device__ Values(const View& view, int image, int anchor, int cell)
        : first(share_of<const T>(view.address, image, view.image_step) + anchor * view.anchor_step +
                cell * view.cell_step),
          step(view.value_step) {}

    __device__ float operator[](int index) const { return widen(first[index * step]); }

    // Ignores NaN. Nothing in the loop waits for a load, so many are in flight at once.
    __device__ float largest(int start, int count) const {
        float best = __uint_as_float(0xff800000u);
#pragma unroll 16
        for (int i = 0; i < count; ++i) best = fmaxf(best, (*this)[start + i]);
        return best;
    }
};

template <typename T>
__device__ inline float distance(const Values<T>& values, int side, int bins) {
    if (bins == 1) return values[side];
    const float peak = values.largest(side * bins, bins);
    float total = 0.f, weighted = 0.f;
#pragma unroll 16
    for (int bin = 0; bin < bins; ++bin) {
        const float weight = expf(values[side * bins + bin] - peak);
        total += weight;
        weighted += weight * bin;
    }
    return weighted / total;
}

struct Span {
    float low, high;
};

template <typename T>
__device__ inline Span decode_axis(const Level& level, const Values<T>& values, int anchor, int axis, float cell) {
    const float stride = level.stride[axis];
    if (level.coding == CODING_DISTANCES)
        return {(cell + .5f - distance(values, axis, level.bins)) * stride,
                (cell + .5f + distance(values, 2 + axis, level.bins)) * stride};
    const float anchor_size = level.anchors[2 * anchor + axis];
    const float offset = values[axis], size = values[2 + axis];
    float centre, growth;
    if (level.coding == CODING_DELTAS) {
        centre = (cell + level.origin) * stride + offset / level.weights[axis] * anchor_size;
        const float log_size = size / level.weights[2 + axis];
        growth = expf(log_size > level.max_log_size ? level.max_log_size : log_size);  // fminf would hide NaN.
    } else {
        centre = (cell + .5f + ((level.sigmoid_centre ? sigmoid(offset) : offset) - .5f) * level.spread) * stride;
        const float root = level.size == SIZE_SIGMOID_SQUARE ? 2.f * sigmoid(size) : size;
        growth = level.size == SIZE_EXP ? expf(size) : root * root;
    }
    const float half = anchor_size * growth * .5f;
    return {centre - half, centre + half};
}

__device__ inline bool is_finite(float value) { return value * 0.f == 0.f; }
__device__ inline bool is_finite(Span span) { return is_finite(span.low) && is_finite(span.high); }

template <typename T>
__device__ inline void collect_anchor(const Model& model, Settings* control, int image, int box) {
    const Settings settings = *control;
    const Level& level = model.levels[level_of(model, box)];
    const int anchor = (box - level.first_box) / level.cells, cell = (box - level.first_box) % level.cells;
    const int classes = model.classes, scoring = model.scoring;
    const bool by_logit = model.ranks_by_logit;

    float objectness = 1.f;
    if (model.has_objectness) {
        objectness = Values<T>(level.objectness, image, anchor, cell)[0];
        if (scoring != SCORING_LINEAR) objectness = sigmoid(objectness);
        if (!(objectness > settings.objectness)) return;
        if (scoring != SCORING_LINEAR && objectness <= settings.rank_floor) return;
    }

    const Values<T> scores(level.scores, image, anchor, cell);
    const float peak = scores.largest(0, classes);
    float total = 0.f;
    if (scoring == SCORING_SOFTMAX)
        for (int c = 0; c < classes; ++c) total += expf(scores[c] - peak);
    const auto rank = [=](float value) {
        if (by_logit) return value;
        if (scoring == SCORING_SOFTMAX) return expf(value - peak) / total * objectness;
        return (scoring == SCORING_SIGMOID ? sigmoid(value) : value) * objectness;
    };
    if (!(rank(peak) > settings.rank_floor)) return;

    const int* class_ids = reinterpret_cast<const int*>(model.class_ids);
    float best = settings.rank_floor;
    int best_class = -1;
#pragma unroll 8
    for (int c = 0; c < classes; ++c) {
        const float candidate = rank(scores[c]);
        if ((class_ids[c] >= 0) & (candidate > best)) best = candidate, best_class = c;
    }
    if (best_class < 0 || !(by_logit || is_finite(best))) return;

    const Values<T> values(level.boxes, image, anchor, cell);
    const Span x = decode_axis(level, values, anchor, 0, float(cell % level.columns));
    const Span y = decode_axis(level, values, anchor, 1, float(cell / level.columns));
    if (!is_finite(x) || !is_finite(y)) return;
    share_of<Box>(model.boxes, image, model.box_count)[box] = {x.low, y.low, x.high, y.high};

    // The count runs past a full buffer, which tells the host how large to make it.
    unsigned* count = &source_of(model, control, image).candidates;
    Key* keys = share_of<Key>(settings.keys, image, settings.key_capacity);
    const int first = settings.multi_label ? 0 : best_class, last = settings.multi_label ? classes - 1 : best_class;
    for (int c = first; c <= last; ++c) {
        const float candidate = rank(scores[c]);
        if (class_ids[c] < 0 || !(candidate > settings.rank_floor)) continue;
        const unsigned slot = atomicAdd(count, 1u);
        if (slot < settings.key_capacity) keys[slot] = make_key(candidate, unsigned(box) * classes + c);
    }
}

extern "C" __global__ void __launch_bounds__(THREADS) collect(const Model* __restrict__ model, Settings* control) {
    const unsigned box = blockIdx.x * THREADS + threadIdx.x;
    if (box >= unsigned(model->box_count)) return;
    if (model->half_outputs)
        collect_anchor<Half>(*model, control, blockIdx.y, box);
    else
        collect_anchor<float>(*model, control, blockIdx.y, box);
}
