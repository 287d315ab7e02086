/* Carries out the steps of one image. It stays in the cache from the decoder to the batch. */
#include "pixels.h"

/* libjpeg's own scaling is a cruder filter than the resize, and blurs across the box's edge. That does not show if the
 * resize still has this much to do, on this many pixels. `shrink_for` of images/pillow.py has the same rule. */
enum { LEAST_REDUCTION_AFTER_SHRINK = 2, LEAST_SIDE_AFTER_SHRINK = 128, MOST_SHRINK = 8 };

static void fold_crop(Crop *crop, const Step *step) {
    for (int axis = 0; axis < 2; axis++) {
        int start = step->box.start[axis], size = step->box.size[axis];
        if (crop->flipped[axis]) start = crop->kept[axis] - start - size;
        crop->kept[axis] = size;
        if (crop->is_resized) {
            crop->kept_start[axis] += start;
        } else {
            crop->box_start[axis] += start;
            crop->box[axis] = crop->resized[axis] = size;
        }
    }
}

/* False if the step needs a pass of its own. */
static bool fold(Crop *crop, const Step *step) {
    if (step->kind == CROP) {
        fold_crop(crop, step);
    } else if (step->kind == FLIP) {
        crop->flipped[step->option] ^= true;
    } else if (step->kind != RESIZE) {
        return false;
    } else if (step->box.size[0] != crop->kept[0] || step->box.size[1] != crop->kept[1]) {
        if (crop->is_resized) return false;
        for (int axis = 0; axis < 2; axis++) crop->resized[axis] = crop->kept[axis] = step->box.size[axis];
        crop->is_resized = true;
        crop->bicubic = step->option == BICUBIC;
    }
    return true;
}

/* The run of geometry that starts at step `*at`, which is moved past it. */
static Crop next_crop(const Trace *trace, size_t *at, int height, int width) {
    Crop crop = {.box = {height, width}, .resized = {height, width}, .kept = {height, width}};
    while (*at < trace->count && fold(&crop, &trace->steps[*at])) ++*at;
    return crop;
}

static bool goes_by_pixel(const Step *step) {
    return step->kind > SHARPNESS && step->kind < AUTOCONTRAST && step->kind != CONTRAST;
}

/* A crop of what was padded becomes a crop and less padding. False if it holds none of the image. */
static bool crop_before_padding(Step *padding, Step *crop, const double size[2]) {
    Step inner = *crop, outer = *padding;
    for (int axis = 0; axis < 2; axis++) {
        double start = crop->box.start[axis] - padding->pad.before[axis], stop = start + crop->box.size[axis];
        inner.box.start[axis] = fmax(start, 0);
        inner.box.size[axis] = fmin(stop, size[axis]) - inner.box.start[axis];
        outer.pad.before[axis] = fmax(-start, 0);
        outer.pad.after[axis] = fmax(stop - size[axis], 0);
        if (inner.box.size[axis] < 1) return false;
    }
    *padding = outer;
    *crop = inner;
    return true;
}

/* Moves each crop ahead of the steps that give the same pixels after it, so that they have fewer to work on. */
void crop_early(Trace *trace, const int size[2]) {
    double now[2] = {size[0], size[1]}, unpadded[2] = {0};
    for (size_t at = 0; at < trace->count; at++) {
        Step step = trace->steps[at], *steps = trace->steps;
        size_t place = at;
        if (step.kind == CROP && at && steps[at - 1].kind == PAD && steps[at - 1].option == CONSTANT && unpadded[0])
            place -= crop_before_padding(&steps[at - 1], &steps[at], unpadded);
        while (step.kind == CROP && place && goes_by_pixel(&steps[place - 1])) place--;
        Step moved = steps[at];
        memmove(steps + place + 1, steps + place, (at - place) * sizeof(Step));
        steps[place] = moved;
        for (int axis = 0; axis < 2; axis++) {
            unpadded[axis] = step.kind == PAD ? now[axis] : 0;
            if (step.kind == PAD) now[axis] += step.pad.before[axis] + step.pad.after[axis];
            if (step.kind == CROP || step.kind == RESIZE) now[axis] = step.box.size[axis];
        }
    }
}

int best_shrink(const Trace *trace, const int size[2]) {
    Crop crop = next_crop(trace, &(size_t){0}, size[0], size[1]);
    int shrink = MOST_SHRINK; /* libjpeg-turbo has vector code for halving only. */
    for (int axis = 0; axis < 2; axis++) {
        int least = fmax(LEAST_REDUCTION_AFTER_SHRINK * crop.resized[axis], LEAST_SIDE_AFTER_SHRINK);
        while (shrink > 1 && crop.box[axis] / shrink < least) shrink /= 2;
    }
    return shrink;
}

Box needed_box(const Trace *trace, const int size[2], int shrink) {
    Crop crop = next_crop(trace, &(size_t){0}, size[0], size[1]);
    return box_under(&crop, shrink);
}

static bool crop_again(Canvas *canvas, const Trace *trace, size_t *at) {
    Crop crop = next_crop(trace, at, canvas->height, canvas->width);
    if (crop.is_resized) apply_tables(canvas);
    Region source = {canvas->pixels, {0, 0}, 1, canvas->width, 1, plane_size(canvas), true};
    return next_planes(canvas, crop.kept[0], crop.kept[1]) && cut_out(canvas, &source, &crop, canvas->pixels);
}

static bool erases_floats(const Step *step) { return step->kind == ERASE && step->option != ERASE_BYTES; }

static bool carry_out(Canvas *canvas, const Step *step) {
    if (step->kind > SHARPNESS) return adjust_colour(canvas, step);
    apply_tables(canvas);
    switch (step->kind) {
    case PAD: return pad(canvas, step);
    case WARP: return warp(canvas, step);
    case BLUR: return blur(canvas, step);
    case SHARPNESS: return sharpen(canvas, step);
    default: erase(canvas, step, &(Output){UINT8, NULL, canvas->pixels}); return true;
    }
}

bool render(Canvas *canvas, const Region *source, const int size[2], const Trace *trace, const Output *output) {
    size_t at = 0;
    Crop crop = next_crop(trace, &at, size[0], size[1]);
    if (at == trace->count && output->type == UINT8) return cut_out(canvas, source, &crop, output->planes);
    canvas->has_tables = false;
    if (!next_planes(canvas, crop.kept[0], crop.kept[1]) || !cut_out(canvas, source, &crop, canvas->pixels))
        return false;

    /* Erasing in floats comes last. Nothing else follows the conversion. */
    size_t first_on_floats = trace->count;
    while (first_on_floats > at && erases_floats(&trace->steps[first_on_floats - 1])) first_on_floats--;
    while (at < first_on_floats) {
        bool is_geometry = trace->steps[at].kind <= FLIP;
        if (!(is_geometry ? crop_again(canvas, trace, &at) : carry_out(canvas, &trace->steps[at++]))) return false;
    }
    write_output(canvas, output);
    while (at < trace->count) erase(canvas, &trace->steps[at++], output);
    return true;
}

void free_canvas(Canvas *canvas) {
    for (int i = 0; i < 2; i++) {
        free(canvas->planes[i].data);
        free(canvas->filters[i].data);
    }
    free(canvas->rows.data);
    free(canvas->copy.data);
    free(canvas->spread_weights.data);
}
