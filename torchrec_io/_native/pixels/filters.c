/* Operations that look at a pixel's neighbours, or past the image's edge: padding, blurring and sharpening. */
#include "pixels.h"

enum { RUN = 32 }; /* A fixed length, which compilers vectorize. */

/* The pixel that stands at `at`, which may be outside 0..size. Mirrors repeat if the image is small. */
INLINE int64_t mirrored(int64_t at, int64_t size, PadMode mode) {
    if (at >= 0 && at < size) return at;
    if (mode == EDGE || size == 1) return at < 0 ? 0 : size - 1;
    int64_t period = mode == REFLECT ? 2 * size - 2 : 2 * size;
    at = (at % period + period) % period;
    if (at < size) return at;
    return mode == REFLECT ? period - at : period - 1 - at;
}

bool pad(Canvas *canvas, const Step *step) {
    const uint8_t *source = canvas->pixels;
    int64_t height = canvas->height, width = canvas->width, top = step->pad.before[0], left = step->pad.before[1];
    uint8_t *out = next_planes(canvas, top + height + step->pad.after[0], left + width + step->pad.after[1]);
    if (!out) return false;
    bool is_constant = step->option == CONSTANT;
    for (int channel = 0; channel < canvas->channels; channel++, source += height * width) {
        if (is_constant) memset(out, truncated(step->fill[channel]), plane_size(canvas));
        for (int64_t y = -top; y < canvas->height - top; y++, out += canvas->width) {
            if (is_constant && (y < 0 || y >= height)) continue;
            const uint8_t *row = source + mirrored(y, height, step->option) * width;
            memcpy(out + left, row, width);
            if (is_constant) continue;
            for (int64_t x = -left; x < 0; x++) out[left + x] = row[mirrored(x, width, step->option)];
            for (int64_t x = width; x < canvas->width - left; x++)
                out[left + x] = row[mirrored(x, width, step->option)];
        }
    }
    return true;
}

/* The weights from the middle outwards. Returns how far they reach, leaving out those that change no pixel. */
static int gaussian(double sigma, int reach, float *weights) {
    double total = weights[0] = 1;
    int last = 0;
    while (last < reach && (weights[last + 1] = exp(-0.5 * pow((last + 1) / sigma, 2))) > 1e-4)
        total += 2 * weights[++last];
    for (int tap = 0; tap <= last; tap++) weights[tap] /= total;
    return last;
}

INLINE void blur_down(const uint8_t *plane, int y, int height, size_t width, const float *weights, int reach,
                      float *restrict sums) {
    const uint8_t *middle = plane + y * width;
    for (size_t x = 0; x < width; x++) sums[x] = middle[x] * weights[0];
    for (int tap = 1; tap <= reach; tap++) {
        const uint8_t *above = plane + mirrored(y - tap, height, REFLECT) * width;
        const uint8_t *below = plane + mirrored(y + tap, height, REFLECT) * width;
        for (size_t x = 0; x < width; x++) sums[x] += (above[x] + below[x]) * weights[tap];
    }
}

/* `row` has room for `reach` numbers before it, and for `reach` and a RUN after it. */
INLINE void blur_across(float *row, int width, const float *weights, int reach, uint8_t *out) {
    for (int tap = 1; tap <= reach; tap++) {
        row[-tap] = row[mirrored(-tap, width, REFLECT)];
        row[width - 1 + tap] = row[mirrored(width - 1 + tap, width, REFLECT)];
    }
    for (int x = 0; x < width; x += RUN) {
        const float *middle = row + x;
        float sums[RUN];
        uint8_t bytes[RUN];
        for (int i = 0; i < RUN; i++) sums[i] = middle[i] * weights[0] + 0.5f;
        for (int tap = 1; tap <= reach; tap++)
            for (int i = 0; i < RUN; i++) sums[i] += ((middle - tap)[i] + (middle + tap)[i]) * weights[tap];
        for (int i = 0; i < RUN; i++) bytes[i] = truncated(sums[i]);
        if (width - x >= RUN) memcpy(out + x, bytes, RUN);
        else memcpy(out + x, bytes, width - x);
    }
}

INLINE bool blur_body(Canvas *canvas, const Step *step) {
    int height = canvas->height, width = canvas->width, down = step->blur.taps[0] / 2, across = step->blur.taps[1] / 2;
    size_t count = (size_t)(down + 1) + (across + 1) + (across + width + across + RUN);
    float *down_weights = reserve(&canvas->rows, count * sizeof(float));
    const uint8_t *source = canvas->pixels;
    if (!down_weights || !next_planes(canvas, height, width)) return false;
    memset(down_weights, 0, count * sizeof(float));
    float *across_weights = down_weights + down + 1, *row = across_weights + across + 1 + across;
    down = gaussian(step->blur.sigma, down, down_weights);
    across = gaussian(step->blur.sigma, across, across_weights);
    for (int channel = 0; channel < canvas->channels; channel++) {
        size_t plane = channel * plane_size(canvas);
        for (int y = 0; y < height; y++) {
            blur_down(source + plane, y, height, width, down_weights, down, row);
            blur_across(row, width, across_weights, across, canvas->pixels + plane + (size_t)y * width);
        }
    }
    return true;
}
WITH_VECTOR_TWIN(blur)

INLINE void sharpen_row(const uint8_t *row, size_t width, float amount, uint8_t *restrict out) {
    const uint8_t *above = row - width, *below = row + width;
    for (size_t x = 1; x + 1 < width; x++) {
        uint16_t sum = above[x - 1] + above[x] + above[x + 1] + row[x - 1] + 5 * row[x] + row[x + 1] + below[x - 1] +
                       below[x] + below[x + 1];
        uint16_t smooth = (uint16_t)(sum + 6) / 13;
        out[x] = blend(smooth, row[x], amount);
    }
}

/* Away from a smoothed copy. The outermost pixels stay. */
INLINE bool sharpen_body(Canvas *canvas, const Step *step) {
    const uint8_t *source = canvas->pixels;
    size_t width = canvas->width;
    if (!next_planes(canvas, canvas->height, canvas->width)) return false;
    memcpy(canvas->pixels, source, canvas->channels * plane_size(canvas));
    for (int channel = 0; channel < canvas->channels; channel++) {
        for (int y = 1; y < canvas->height - 1; y++) {
            size_t start = channel * plane_size(canvas) + y * width;
            sharpen_row(source + start, width, step->amount, canvas->pixels + start);
        }
    }
    return true;
}
WITH_VECTOR_TWIN(sharpen)
