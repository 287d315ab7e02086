/* Takes boxes, points and masks through an image's geometry, with the arithmetic of torchvision's v2. */
#include "pixels.h"

void clamp_boxes(Boxes boxes, double height, double width) {
    for (size_t box = 0; box < boxes.count; box++)
        for (int edge = 0; edge < 4; edge++) {
            float *value = &boxes.corners[box][edge], most = edge & 1 ? height : width;
            *value = *value < 0 ? 0 : *value > most ? most : *value;
        }
}

/* Along one axis. */
static int64_t size_after(const Step *step, int axis, int64_t size) {
    if (step->kind == CROP || step->kind == RESIZE) return step->box.size[axis];
    return step->kind == PAD ? size + step->pad.before[axis] + step->pad.after[axis] : size;
}

/* A flip takes 0 to `mirror`. */
static float moved(float place, const Step *step, int axis, int64_t size, float mirror) {
    switch (step->kind) {
    case CROP: return place - (float)step->box.start[axis];
    case PAD: return place + (float)step->pad.before[axis];
    case RESIZE: return place * (float)(step->box.size[axis] / size);
    case FLIP: return step->option == axis ? mirror - place : place;
    default: return place;
    }
}

void move_boxes(Boxes boxes, const Step *step, const int64_t size[2]) {
    for (size_t box = 0; box < boxes.count; box++)
        for (int axis = 0; axis < 2; axis++) {
            float *low = &boxes.corners[box][!axis], *high = low + 2;
            float first = moved(*low, step, axis, size[axis], size[axis]),
                  last = moved(*high, step, axis, size[axis], size[axis]);
            bool swaps = step->kind == FLIP && step->option == axis;
            *low = swaps ? last : first;
            *high = swaps ? first : last;
        }
    if (step->kind == CROP || step->kind == PAD)
        clamp_boxes(boxes, size_after(step, 0, size[0]), size_after(step, 1, size[1]));
}

void move_points(float (*points)[2], size_t count, const Trace *trace, const int64_t size[2]) {
    for (int axis = 0; axis < 2; axis++) {
        int64_t length = size[axis];
        for (const Step *step = trace->steps; step < trace->steps + trace->count; step++) {
            for (size_t point = 0; point < count; point++)
                points[point][!axis] = moved(points[point][!axis], step, axis, length, length - 1);
            length = size_after(step, axis, length);
        }
    }
}

/* For each row or column of the result: that of the source, or ~n where step n has filled it. */
static bool find_sources(const Trace *trace, int axis, int64_t size, int64_t *sources) {
    int64_t *sizes = malloc((trace->count + 1) * sizeof(int64_t)), count = trace->size[axis];
    if (!sizes) return false;
    sizes[0] = size;
    for (size_t at = 0; at < trace->count; at++) sizes[at + 1] = size_after(&trace->steps[at], axis, sizes[at]);
    for (int64_t place = 0; place < count; place++) sources[place] = place;
    for (size_t at = trace->count; at--;) {
        const Step *step = &trace->steps[at];
        int64_t before = sizes[at];
        float scale = (float)before / sizes[at + 1];
        for (int64_t *place = sources; place < sources + count && step->kind <= PAD; place++) {
            if (*place < 0) continue;
            if (step->kind == CROP) *place += step->box.start[axis];
            if (step->kind == FLIP && step->option == axis) *place = before - 1 - *place;
            if (step->kind == RESIZE) *place = *place * scale;
            if (step->kind == RESIZE && *place >= before) *place = before - 1;
            if (step->kind != PAD) continue;
            *place -= step->pad.before[axis];
            if (*place < 0 || *place >= before) *place = ~(int64_t)at;
        }
    }
    free(sizes);
    return true;
}

INLINE void gather_planes(const Masks *masks, const Trace *trace, const int64_t size[2], const int64_t *rows,
                          size_t item) {
    const int64_t height = trace->size[0], width = trace->size[1], *columns = rows + height;
    uint8_t *restrict out = masks->out;
    for (size_t plane = 0; plane < masks->planes; plane++)
        for (int64_t y = 0; y < height; y++, out += width * item) {
            if (y && rows[y] == rows[y - 1]) {
                memcpy(out, out - width * item, width * item);
                continue;
            }
            const uint8_t *row = masks->source + (plane * size[0] + (rows[y] < 0 ? 0 : rows[y])) * size[1] * item;
            for (int64_t x = 0; x < width; x++) {
                int64_t least = rows[y] < columns[x] ? rows[y] : columns[x]; /* The later padding lies outside. */
                memcpy(out + x * item,
                       least < 0 ? masks->fills + trace->steps[~least].mask_fill * item : row + columns[x] * item,
                       item);
            }
        }
}

bool move_masks(const Masks *masks, const Trace *trace, const int64_t size[2]) {
    int64_t *rows = malloc((trace->size[0] + trace->size[1]) * sizeof(int64_t));
    bool has_room =
        rows && find_sources(trace, 0, size[0], rows) && find_sources(trace, 1, size[1], rows + trace->size[0]);
    if (has_room && masks->item_bytes == 1) gather_planes(masks, trace, size, rows, 1);
    else if (has_room) gather_planes(masks, trace, size, rows, masks->item_bytes);
    free(rows);
    return has_room;
}
