/* Makes a program's random choices for one image. No pixel is needed for that, only its size and its boxes.
 *
 * A program is a tree of nodes: a Kind, the count of numbers that follow, and those numbers. The classes of
 * images/operations.py give them in the order in which they are read here. */
#include "pixels.h"

enum { ATTEMPTS = 10, DRAWS_PER_NODE = 2 * ATTEMPTS + 2 }; /* As in images/geometry.py, whose crops these equal. */
enum { DEEPEST = 64, MOST_WITHOUT_REPLACEMENT = 64, LONGEST_SIDE = 1 << 28, MOST_TAPS = 1 << 12 };
enum { EXACT_SHIFT, TRUNCATED_SHIFT, ROUNDED_SHIFT };
enum { SHORTER_SIDE, SHORTER_SIDE_BY_RATIO, WITHIN_FRAME };
enum { MOST_IOU_ROUNDS = 1000 }; /* torchvision would go on for ever. */

typedef struct {
    Trace *trace;
    uint64_t seed, nodes;
    int64_t most_pixels;
    Outcome outcome;
} Drawing;

/* One node's numbers, and its own random stream. */
typedef struct {
    Drawing *drawing;
    const double *next, *end;
    uint64_t counter;
} Node;

static void fail(Drawing *drawing, Outcome outcome) {
    if (drawing->outcome == DRAWN) drawing->outcome = outcome;
}

static double number(Node *node) {
    if (node->next < node->end && isfinite(*node->next)) return *node->next++;
    fail(node->drawing, BAD_PROGRAM);
    return 0;
}

static int64_t whole_number(Node *node, int64_t least, int64_t most) {
    double value = number(node);
    if (value >= least && value <= most) return value;
    fail(node->drawing, BAD_PROGRAM);
    return least;
}

/* A count, and that many numbers. */
static Node counted(Node *node) {
    int64_t count = whole_number(node, 0, node->end > node->next ? node->end - node->next - 1 : 0);
    Node part = {node->drawing, node->next, node->next + count, 0};
    node->next = part.end;
    return part;
}

static double fraction_at(const Node *node, int draw) {
    return (random_bits(node->drawing->seed, node->counter + draw) >> 11) * 0x1p-53;
}

static double between(double low, double high, double fraction) { return low + (high - low) * fraction; }

/* One of a list, or with an empty list any number of the range that follows. */
static double amount(Node *node, int draw) {
    Node choices = counted(node);
    if (choices.next == choices.end) {
        double low = number(node), high = number(node);
        return between(low, high, fraction_at(node, draw));
    }
    choices.next += (size_t)(fraction_at(node, draw) * (choices.end - choices.next));
    return number(&choices);
}

static void read_pair(Node *node, int64_t least, double pair[2]) {
    for (int axis = 0; axis < 2; axis++) pair[axis] = whole_number(node, least, INT32_MAX);
}

static void read_fill(Node *node, Step *step) {
    for (int channel = 0; channel < MOST_CHANNELS; channel++) step->fill[channel] = number(node);
}

/* ---- steps ---- */

static void add(Drawing *drawing, Step step) {
    Trace *trace = drawing->trace;
    if (trace->count == trace->capacity) {
        size_t capacity = 2 * trace->capacity + 16;
        Step *steps = realloc(trace->steps, capacity * sizeof(Step));
        if (!steps) return fail(drawing, NO_MEMORY);
        trace->steps = steps;
        trace->capacity = capacity;
    }
    trace->steps[trace->count++] = step;
    if (step.kind <= PAD) move_boxes(trace->boxes, &step, trace->size);
}

static void set_size(Drawing *drawing, double height, double width) {
    if (drawing->outcome != DRAWN) return;
    drawing->trace->size[0] = height;
    drawing->trace->size[1] = width;
    if (height > LONGEST_SIDE || width > LONGEST_SIDE || height * width > drawing->most_pixels)
        fail(drawing, TOO_LARGE);
}

static void add_crop(Drawing *drawing, const double start[2], const double size[2]) {
    add(drawing, (Step){CROP, .box = {{start[0], start[1]}, {size[0], size[1]}}});
    set_size(drawing, size[0], size[1]);
}

static void add_resize(Drawing *drawing, const double size[2], Interpolation interpolation) {
    add(drawing, (Step){RESIZE, interpolation, .box.size = {size[0], size[1]}});
    set_size(drawing, size[0], size[1]);
}

static void add_pad(Drawing *drawing, Step step) {
    const int64_t *size = drawing->trace->size;
    double rows = step.pad.before[0] + step.pad.after[0], columns = step.pad.before[1] + step.pad.after[1];
    if (!rows && !columns) return;
    add(drawing, step);
    set_size(drawing, size[0] + rows, size[1] + columns);
}

/* ---- geometry ---- */

static void draw_resized_crop(Node *node) {
    const int64_t *whole = node->drawing->trace->size;
    double target[2], size[2], start[2];
    read_pair(node, 1, target);
    double least_area = number(node), most_area = number(node), least_ratio = number(node), most_ratio = number(node);
    Interpolation interpolation = whole_number(node, BILINEAR, BICUBIC);
    bool found = false;
    for (int attempt = 0; attempt < ATTEMPTS && !found; attempt++) {
        double area = whole[0] * whole[1] * between(least_area, most_area, fraction_at(node, attempt));
        double aspect = exp(between(log(least_ratio), log(most_ratio), fraction_at(node, ATTEMPTS + attempt)));
        size[0] = rint(sqrt(area / aspect));
        size[1] = rint(sqrt(area * aspect));
        found = size[0] > 0 && size[0] <= whole[0] && size[1] > 0 && size[1] <= whole[1];
    }
    if (!found) { /* Take the middle, at the nearest allowed aspect. */
        size[0] = fmin(fmax(rint(whole[1] / fmin(least_ratio, most_ratio)), 1), whole[0]);
        size[1] = fmin(fmax(rint(whole[0] * fmax(least_ratio, most_ratio)), 1), whole[1]);
    }
    for (int axis = 0; axis < 2; axis++) {
        double spare = whole[axis] - size[axis];
        start[axis] = floor(found ? fraction_at(node, 2 * ATTEMPTS + axis) * (spare + 1) : spare / 2);
    }
    add_crop(node->drawing, start, size);
    add_resize(node->drawing, target, interpolation);
}

static void draw_resize(Node *node) {
    const int64_t *whole = node->drawing->trace->size;
    double size[2] = {whole_number(node, 1, INT32_MAX), 0};
    size[1] = whole_number(node, 0, INT32_MAX);
    int64_t most = whole_number(node, 0, INT32_MAX);
    if (!size[1]) { /* Only the shorter side is given. */
        int long_axis = whole[1] > whole[0];
        int64_t shorter = size[0], longer = shorter * whole[long_axis] / whole[!long_axis];
        if (most && longer > most) {
            shorter = most * shorter / longer;
            longer = most;
        }
        size[long_axis] = longer;
        size[!long_axis] = shorter ? shorter : 1;
    }
    add_resize(node->drawing, size, whole_number(node, BILINEAR, BICUBIC));
}

static void draw_fit(Node *node) {
    const int64_t *whole = node->drawing->trace->size;
    double frame[2], size[2];
    read_pair(node, 1, frame);
    double longest = number(node), rows = whole[0] / frame[0], columns = whole[1] / frame[1];
    double reduction = fmax(rows, columns) * longest + fmin(rows, columns) * (1 - longest);
    for (int axis = 0; axis < 2; axis++) size[axis] = fmin(fmax(rint(whole[axis] / reduction), 1), INT32_MAX);
    add_resize(node->drawing, size, whole_number(node, BILINEAR, BICUBIC));
}

/* RandomResize, RandomShortestSize and ScaleJitter. */
static void draw_scale(Node *node) {
    const int64_t *whole = node->drawing->trace->size;
    int rule = whole_number(node, SHORTER_SIDE, WITHIN_FRAME), long_axis = whole[1] > whole[0];
    double drawn = amount(node, 0), frame[2], size[2];
    read_pair(node, 0, frame);
    double ratio = (rule == SHORTER_SIDE ? floor(drawn) : drawn) / whole[!long_axis];
    if (rule == WITHIN_FRAME) ratio = fmin(frame[0] / whole[0], frame[1] / whole[1]) * drawn;
    else if (frame[0]) ratio = fmin(ratio, frame[0] / whole[long_axis]);
    for (int axis = 0; axis < 2; axis++) {
        size[axis] = rule == SHORTER_SIDE ? floor(drawn) * whole[axis] / whole[!long_axis] : whole[axis] * ratio;
        size[axis] = fmin(floor(size[axis]), INT32_MAX);
    }
    if (!(size[0] >= 1 && size[1] >= 1)) return fail(node->drawing, TOO_SMALL);
    add_resize(node->drawing, size, whole_number(node, BILINEAR, BICUBIC));
}

static Step read_padding(Node *node) {
    Step step = {.kind = PAD};
    read_pair(node, 0, step.pad.before);
    read_pair(node, 0, step.pad.after);
    step.option = whole_number(node, CONSTANT, SYMMETRIC);
    read_fill(node, &step);
    step.mask_fill = whole_number(node, 0, 255);
    return step;
}

static void draw_center_crop(Node *node) {
    const int64_t *whole = node->drawing->trace->size;
    double size[2], start[2];
    read_pair(node, 1, size);
    Step padding = read_padding(node);
    for (int axis = 0; axis < 2; axis++) {
        double spare = whole[axis] - size[axis], lacking = fmax(-spare, 0);
        padding.pad.before[axis] = floor(lacking / 2);
        padding.pad.after[axis] = ceil(lacking / 2);
        start[axis] = rint(fmax(spare, 0) / 2);
    }
    add_pad(node->drawing, padding);
    add_crop(node->drawing, start, size);
}

static void draw_random_crop(Node *node) {
    const int64_t *whole = node->drawing->trace->size;
    double size[2], start[2];
    read_pair(node, 1, size);
    bool pad_if_needed = number(node);
    Step padding = read_padding(node);
    for (int axis = 0; axis < 2 && pad_if_needed; axis++) {
        double lacking = fmax(size[axis] - whole[axis] - padding.pad.before[axis] - padding.pad.after[axis], 0);
        padding.pad.before[axis] += lacking;
        padding.pad.after[axis] += lacking;
    }
    add_pad(node->drawing, padding);
    if (whole[0] < size[0] || whole[1] < size[1]) return fail(node->drawing, TOO_SMALL);
    for (int axis = 0; axis < 2; axis++) start[axis] = floor(fraction_at(node, axis) * (whole[axis] - size[axis] + 1));
    if (whole[0] > size[0] || whole[1] > size[1]) add_crop(node->drawing, start, size);
}

static void pad_and_clamp(Drawing *drawing, Step padding) {
    add_pad(drawing, padding);
    clamp_boxes(drawing->trace->boxes, drawing->trace->size[0], drawing->trace->size[1]);
}

static void draw_zoom_out(Node *node) {
    const int64_t *whole = node->drawing->trace->size;
    double ratio = amount(node, 0);
    Step padding = read_padding(node);
    for (int axis = 0; axis < 2; axis++) {
        double spare = fmin(fmax(floor(whole[axis] * ratio) - whole[axis], 0), INT32_MAX);
        padding.pad.before[axis] = floor(spare * fraction_at(node, 1 + axis));
        padding.pad.after[axis] = spare - padding.pad.before[axis];
    }
    pad_and_clamp(node->drawing, padding);
}

/* ---- boxes ---- */

static bool has_its_centre_in(const float *box, const float *crop) {
    float x = 0.5f * (box[0] + box[2]), y = 0.5f * (box[1] + box[3]);
    return crop[0] < x && x < crop[2] && crop[1] < y && y < crop[3];
}

static float area_of(const float *box) { return (box[2] - box[0]) * (box[3] - box[1]); }

static bool overlaps_a_box(const Trace *trace, const float *crop, double least) {
    for (size_t at = 0; at < trace->boxes.count; at++) {
        const float *box = trace->boxes.corners[at];
        float width = fminf(box[2], crop[2]) - fmaxf(box[0], crop[0]),
              height = fminf(box[3], crop[3]) - fmaxf(box[1], crop[1]);
        float shared = fmaxf(width, 0) * fmaxf(height, 0);
        if (trace->kept[at] && has_its_centre_in(box, crop) &&
            shared / (area_of(box) + area_of(crop) - shared) >= least)
            return true;
    }
    return false;
}

/* Boxes whose centres it misses become zeros, for SANITIZE_BOXES to drop. */
static void add_crop_of_boxes(Drawing *drawing, const float *crop) {
    Boxes boxes = drawing->trace->boxes;
    for (size_t at = 0; at < boxes.count; at++)
        if (!has_its_centre_in(boxes.corners[at], crop)) memset(boxes.corners[at], 0, sizeof boxes.corners[at]);
    add_crop(drawing, (double[]){crop[1], crop[0]}, (double[]){crop[3] - crop[1], crop[2] - crop[0]});
}

static void draw_iou_crop(Node *node) {
    const Trace *trace = node->drawing->trace;
    double least_scale = number(node), most_scale = number(node), least_ratio = number(node), most_ratio = number(node);
    int64_t trials = whole_number(node, 0, INT32_MAX);
    Drawing own = {.seed = random_bits(node->drawing->seed, node->counter)}; /* It may take any number of draws. */
    Node draws = {&own};
    for (int round = 0; round < MOST_IOU_ROUNDS; round++) {
        Node options = *node;
        options.counter = random_bits(own.seed, draws.counter++);
        double least_overlap = amount(&options, 0);
        if (least_overlap >= 1) return;
        for (int64_t trial = 0; trial < trials; trial++, draws.counter += 4) {
            float crop[4];
            for (int axis = 0; axis < 2; axis++) {
                double size = floor(trace->size[axis] * between(least_scale, most_scale, fraction_at(&draws, axis)));
                crop[!axis] = floor((trace->size[axis] - size) * fraction_at(&draws, 2 + axis));
                crop[2 + !axis] = crop[!axis] + size;
            }
            double ratio = (double)(crop[2] - crop[0]) / (crop[3] - crop[1]);
            bool is_inside = crop[0] >= 0 && crop[1] >= 0 && crop[2] <= trace->size[1] && crop[3] <= trace->size[0];
            if (is_inside && least_ratio <= ratio && ratio <= most_ratio && overlaps_a_box(trace, crop, least_overlap))
                return add_crop_of_boxes(node->drawing, crop);
        }
    }
}

static void sanitize_boxes(Node *node) {
    Trace *trace = node->drawing->trace;
    float least_side = number(node), least_area = number(node);
    for (size_t at = 0; at < trace->boxes.count; at++) {
        const float *box = trace->boxes.corners[at];
        bool is_large = box[2] - box[0] >= least_side && box[3] - box[1] >= least_side && area_of(box) >= least_area;
        trace->kept[at] &=
            is_large && box[0] >= 0 && box[1] >= 0 && box[2] <= trace->size[1] && box[3] <= trace->size[0];
    }
}

static void draw_flip(Node *node) {
    int axis = whole_number(node, 0, 1);
    if (fraction_at(node, 0) < number(node)) add(node->drawing, (Step){.kind = FLIP, .option = axis});
}

/* ---- pixels ---- */

static double rounded_shift(double shift, int rounding) {
    /* A share of the size that should give a whole number may fall just short of it. */
    if (rounding == TRUNCATED_SHIFT) return trunc(shift * (1 + 1e-7));
    return rounding == ROUNDED_SHIFT ? rint(shift) : shift;
}

static void draw_warp(Node *node) {
    const int64_t *size = node->drawing->trace->size;
    Step step = {.kind = WARP};
    step.option = whole_number(node, NEAREST, BICUBIC);
    step.like_pillow = number(node);
    read_fill(node, &step);
    for (int draw = 0; draw < 6; draw++) step.values[draw] = amount(node, draw);
    bool is_relative = number(node);
    int rounding = whole_number(node, EXACT_SHIFT, ROUNDED_SHIFT);
    step.warp.shift_x = rounded_shift(step.warp.shift_x * (is_relative ? size[1] : 1), rounding);
    step.warp.shift_y = rounded_shift(step.warp.shift_y * (is_relative ? size[0] : 1), rounding);
    bool has_centre = node->next < node->end;
    step.warp.centre_x = has_centre ? number(node) : size[1] / 2.0;
    step.warp.centre_y = has_centre ? number(node) : size[0] / 2.0;
    add(node->drawing, step);
}

static void draw_blur(Node *node) {
    Step step = {BLUR, .blur.sigma = amount(node, 0)};
    for (int axis = 0; axis < 2; axis++) step.blur.taps[axis] = whole_number(node, 1, MOST_TAPS);
    add(node->drawing, step);
}

static void draw_erase(Node *node) {
    const int64_t *whole = node->drawing->trace->size;
    double least_area = number(node), most_area = number(node), least_log = number(node), most_log = number(node);
    Step step = {.kind = ERASE};
    step.option = whole_number(node, ERASE_BYTES, NOISE_BY_PIXEL);
    read_fill(node, &step);
    step.box.seed = random_bits(node->drawing->seed, DRAWS_PER_NODE * node->drawing->nodes++) >> 11;
    double *size = step.box.size;
    for (int attempt = 0; attempt < ATTEMPTS; attempt++) {
        double area = whole[0] * whole[1] * between(least_area, most_area, fraction_at(node, attempt));
        double aspect = exp(between(least_log, most_log, fraction_at(node, ATTEMPTS + attempt)));
        size[0] = rint(sqrt(area * aspect));
        size[1] = rint(sqrt(area / aspect));
        if (!(size[0] < whole[0] && size[1] < whole[1])) continue;
        for (int axis = 0; axis < 2; axis++)
            step.box.start[axis] = floor(fraction_at(node, 2 * ATTEMPTS + axis) * (whole[axis] - size[axis] + 1));
        return add(node->drawing, step);
    }
}

static void draw_adjustment(Node *node, Kind kind) {
    Step step = {.kind = kind};
    step.like_pillow = number(node);
    step.amount = amount(node, 0);
    add(node->drawing, step);
}

/* ---- the tree ---- */

static void draw_node(Node *parent, int depth);

static size_t weighted_choice(Node weights, uint64_t taken, double fraction) {
    size_t count = weights.end - weights.next, chosen = 0;
    double total = 0, so_far = 0;
    for (size_t i = 0; i < count; i++) total += i < 64 && taken >> i & 1 ? 0 : weights.next[i];
    for (size_t i = 0; i < count && so_far <= fraction * total; i++) {
        if (!(weights.next[i] > 0) || (i < 64 && taken >> i & 1)) continue;
        so_far += weights.next[i];
        chosen = i;
    }
    return chosen;
}

static void draw_picks(Node *node, int depth) {
    Drawing *drawing = node->drawing;
    int64_t picks = whole_number(node, 0, INT32_MAX);
    bool may_repeat = number(node);
    Node weights = counted(node);
    if (!may_repeat && weights.end - weights.next > MOST_WITHOUT_REPLACEMENT) return fail(drawing, BAD_PROGRAM);
    uint64_t taken = 0;
    for (int64_t pick = 0; pick < picks && drawing->outcome == DRAWN; pick++) {
        if (pick) node->counter = DRAWS_PER_NODE * drawing->nodes++;
        size_t chosen = weighted_choice(weights, taken, fraction_at(node, 0));
        if (!may_repeat) taken |= (uint64_t)1 << chosen;
        Node options = *node;
        for (size_t passed = 0; passed < chosen; passed++) {
            number(&options);
            counted(&options);
        }
        draw_node(&options, depth + 1);
    }
}

static void draw_node(Node *parent, int depth) {
    Drawing *drawing = parent->drawing;
    Kind kind = whole_number(parent, SEQUENCE, EQUALIZE);
    Node node = counted(parent);
    if (depth > DEEPEST || kind == CROP) fail(drawing, BAD_PROGRAM);
    if (drawing->outcome != DRAWN) return;
    if (kind != SEQUENCE) node.counter = DRAWS_PER_NODE * drawing->nodes++;
    switch (kind) {
    case SEQUENCE:
        while (node.next < node.end && drawing->outcome == DRAWN) draw_node(&node, depth + 1);
        return;
    case RESEED: drawing->seed = random_bits(~drawing->seed, whole_number(&node, 0, INT32_MAX)); return;
    case PICK: return draw_picks(&node, depth);
    case RANDOM_RESIZED_CROP: return draw_resized_crop(&node);
    case CENTER_CROP: return draw_center_crop(&node);
    case RANDOM_CROP: return draw_random_crop(&node);
    case RESIZE: return draw_resize(&node);
    case FIT: return draw_fit(&node);
    case FLIP: return draw_flip(&node);
    case SCALE: return draw_scale(&node);
    case ZOOM_OUT: return draw_zoom_out(&node);
    case IOU_CROP: return draw_iou_crop(&node);
    case CLAMP_BOXES: return clamp_boxes(drawing->trace->boxes, drawing->trace->size[0], drawing->trace->size[1]);
    case SANITIZE_BOXES: return sanitize_boxes(&node);
    case PAD: return pad_and_clamp(drawing, read_padding(&node));
    case WARP: return draw_warp(&node);
    case BLUR: return draw_blur(&node);
    case ERASE: return draw_erase(&node);
    default: return draw_adjustment(&node, kind);
    }
}

Outcome draw_steps(Program program, const int64_t size[2], Boxes boxes, uint64_t seed, int64_t most_pixels,
                   Trace *trace) {
    Drawing drawing = {trace, seed, 0, most_pixels, size[0] > 0 && size[1] > 0 ? DRAWN : TOO_SMALL};
    Node root = {&drawing, program.numbers, program.numbers + program.count, 0};
    trace->count = 0;
    trace->size[0] = trace->size[1] = 0;
    size_t box_bytes = boxes.count * sizeof *boxes.corners;
    if (!(trace->boxes.corners = reserve(&trace->box_memory, box_bytes + boxes.count))) return NO_MEMORY;
    trace->boxes.count = boxes.count;
    if (boxes.count) memcpy(trace->boxes.corners, boxes.corners, box_bytes);
    trace->kept = memset(trace->boxes.corners + boxes.count, true, boxes.count);
    set_size(&drawing, size[0], size[1]);
    draw_node(&root, 0);
    return drawing.outcome;
}
