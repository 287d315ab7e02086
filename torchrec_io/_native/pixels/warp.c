/* Rotation, shear, shift and scale. Each pixel of the result is sampled where the inverse matrix puts its centre.
 *
 * Pillow repeats the edge for a point inside the image, and gives the fill for one outside. torch has zeros all round,
 * and fades to the fill as the samples leave the image. */
#include "pixels.h"

enum { BORDER = 4, RUN = 32 }; /* Fixed runs of pixels, whose loops compilers vectorize. */

typedef struct {
    double xx, xy, x0, yx, yy, y0;
} Matrix;

/* Where a run of pixels samples the image. */
typedef struct {
    int32_t rows[RUN], columns[RUN]; /* Of the pixel above and to the left, counting the border. */
    float down[RUN], across[RUN];    /* How far the point is past that pixel. */
    float coverage[RUN];             /* The image's share of the result. The rest is fill. */
} Points;

static Matrix inverse_matrix(const Step *step) {
    double rotation = step->warp.degrees * (M_PI / 180), scale = step->warp.scale;
    double slant_x = tan(step->warp.shear_x * (M_PI / 180)), shear_y = step->warp.shear_y * (M_PI / 180);
    double stretch = cos(rotation - shear_y) / cos(shear_y), lift = sin(rotation - shear_y) / cos(shear_y);
    Matrix matrix = {
        .xx = (cos(rotation) - lift * slant_x) / scale,
        .xy = (stretch * slant_x + sin(rotation)) / scale,
        .yx = -lift / scale,
        .yy = stretch / scale,
    };
    double moved_x = step->warp.centre_x + step->warp.shift_x, moved_y = step->warp.centre_y + step->warp.shift_y;
    /* With the halves, it maps a pixel's number to a point. */
    matrix.x0 = step->warp.centre_x + matrix.xx * (0.5 - moved_x) + matrix.xy * (0.5 - moved_y);
    matrix.y0 = step->warp.centre_y + matrix.yx * (0.5 - moved_x) + matrix.yy * (0.5 - moved_y);
    return matrix;
}

/* Pillow finds the nearest pixel in 16.16 fixed point, which decides the close cases. */
static double fixed(double value) { return floor(value * 65536 + 0.5) / 65536; }

static Matrix in_fixed_point(Matrix matrix) {
    return (Matrix){fixed(matrix.xx), fixed(matrix.xy), fixed(matrix.x0),
                    fixed(matrix.yx), fixed(matrix.yy), fixed(matrix.y0)};
}

static const uint8_t *with_border(Canvas *canvas, bool repeat_edge) {
    size_t width = canvas->width, stride = width + 2 * BORDER, rows = canvas->height + 2 * BORDER;
    uint8_t *copy = reserve(&canvas->copy, canvas->channels * rows * stride), *out = copy;
    for (int channel = 0; copy && channel < canvas->channels; channel++) {
        for (int y = -BORDER; y < canvas->height + BORDER; y++, out += stride) {
            int nearest = y < 0 ? 0 : y < canvas->height ? y : canvas->height - 1;
            const uint8_t *row = canvas->pixels + channel * plane_size(canvas) + nearest * width;
            memset(out, repeat_edge ? row[0] : 0, BORDER);
            memset(out + BORDER + width, repeat_edge ? row[width - 1] : 0, BORDER);
            if (repeat_edge || y == nearest) memcpy(out + BORDER, row, width);
            else memset(out + BORDER, 0, width);
        }
    }
    return copy;
}

/* Along one axis. `cells` stay within the border whatever the numbers are. */
INLINE void place_points(double first, double step, int size, Interpolation interpolation, bool like_pillow,
                         int32_t *restrict cells, float *restrict fractions, float *restrict coverage) {
    for (int i = 0; i < RUN; i++) {
        double point = first + step * i;
        point = point > -1 ? point : -1;
        point = point < size + 1 ? point : size + 1;
        double shifted = point + (interpolation == NEAREST ? BORDER : BORDER - 0.5);
        cells[i] = shifted;
        fractions[i] = shifted - cells[i];
        float from_start = point, to_end = size - point;
        if (like_pillow || interpolation == NEAREST) coverage[i] *= ((from_start >= 0) & (to_end > 0)) ? 1.0f : 0.0f;
        else coverage[i] *= clamp((from_start < to_end ? from_start : to_end) + 0.5f, 0, 1);
    }
}

/* Four neighbours in a row, the first in the low byte. */
INLINE uint32_t four_at(const uint8_t *pixel) {
    return pixel[0] | pixel[1] << 8 | pixel[2] << 16 | (uint32_t)pixel[3] << 24;
}

INLINE float byte_of(uint32_t four, int place) { return (int32_t)(four >> 8 * place & 255); }

INLINE float linear(float from, float to, float fraction) { return from + (to - from) * fraction; }

/* Pillow's cubic for warps, which is sharper than the one that it resizes with. */
INLINE float cubic(float before, float from, float to, float after, float fraction) {
    float outer = before - from, third = outer + (to - after);
    return from + fraction * ((to - before) + fraction * ((outer + third) - fraction * third));
}

INLINE void sample(const uint8_t *plane, size_t stride, const size_t *offsets, const Points *points,
                   Interpolation interpolation, float *restrict values) {
    int taps = interpolation == NEAREST ? 1 : interpolation == BILINEAR ? 2 : 4;
    if (interpolation == BICUBIC) plane -= stride + 1;
    uint32_t fours[4][RUN];
    float rows[4][RUN];
    for (int i = 0; i < RUN; i++)
        for (int tap = 0; tap < taps; tap++)
            fours[tap][i] = taps == 1 ? plane[offsets[i]] : four_at(plane + tap * stride + offsets[i]);
    for (int tap = 0; tap < taps; tap++) {
        for (int i = 0; i < RUN; i++) {
            uint32_t four = fours[tap][i];
            if (taps == 1) rows[tap][i] = byte_of(four, 0);
            else if (taps == 2) rows[tap][i] = linear(byte_of(four, 0), byte_of(four, 1), points->across[i]);
            else
                rows[tap][i] =
                    cubic(byte_of(four, 0), byte_of(four, 1), byte_of(four, 2), byte_of(four, 3), points->across[i]);
        }
    }
    for (int i = 0; i < RUN; i++) {
        if (taps == 1) values[i] = rows[0][i];
        else if (taps == 2) values[i] = linear(rows[0][i], rows[1][i], points->down[i]);
        else values[i] = cubic(rows[0][i], rows[1][i], rows[2][i], rows[3][i], points->down[i]);
    }
}

INLINE void warp_run(Canvas *canvas, const uint8_t *bordered, const Step *step, const Matrix *matrix, int y, int x,
                     Interpolation interpolation) {
    size_t stride = canvas->width + 2 * BORDER, bordered_size = stride * (canvas->height + 2 * BORDER), offsets[RUN];
    Points points;
    for (int i = 0; i < RUN; i++) points.coverage[i] = 1;
    place_points(matrix->x0 + matrix->xy * y + matrix->xx * x, matrix->xx, canvas->width, interpolation,
                 step->like_pillow, points.columns, points.across, points.coverage);
    place_points(matrix->y0 + matrix->yy * y + matrix->yx * x, matrix->yx, canvas->height, interpolation,
                 step->like_pillow, points.rows, points.down, points.coverage);
    for (int i = 0; i < RUN; i++)
        offsets[i] = (uint32_t)points.rows[i] * (size_t)(uint32_t)stride + (uint32_t)points.columns[i];
    /* torch without a fill leaves its zeros as they are, and does not fade them again. */
    bool has_fill = step->fill[0] >= 0;
    float rounding = step->like_pillow ? 0 : 0.5f;
    for (int channel = 0; channel < canvas->channels; channel++) {
        float values[RUN], fill = step->fill[channel];
        uint8_t bytes[RUN];
        sample(bordered + channel * bordered_size, stride, offsets, &points, interpolation, values);
        for (int i = 0; i < RUN && has_fill; i++)
            values[i] = values[i] * points.coverage[i] + fill * (1 - points.coverage[i]);
        for (int i = 0; i < RUN; i++) bytes[i] = truncated(values[i] + rounding);
        uint8_t *out = canvas->pixels + channel * plane_size(canvas) + (size_t)y * canvas->width + x;
        if (canvas->width - x >= RUN) memcpy(out, bytes, RUN);
        else memcpy(out, bytes, canvas->width - x);
    }
}

static bool is_whole_shift(const Step *step) {
    return !step->warp.degrees && !step->warp.shear_x && !step->warp.shear_y && step->warp.scale == 1 &&
           step->warp.shift_x == floor(step->warp.shift_x) && step->warp.shift_y == floor(step->warp.shift_y);
}

static bool shift(Canvas *canvas, const Step *step) {
    const uint8_t *source = canvas->pixels;
    ptrdiff_t height = canvas->height, width = canvas->width;
    ptrdiff_t down = fmin(fmax(step->warp.shift_y, -height), height),
              right = fmin(fmax(step->warp.shift_x, -width), width);
    uint8_t *out = next_planes(canvas, height, width);
    for (int channel = 0; out && channel < canvas->channels; channel++) {
        size_t plane = channel * plane_size(canvas);
        memset(out + plane, truncated(step->fill[channel]), plane_size(canvas));
        for (ptrdiff_t y = down > 0 ? down : 0; y < height && y - down < height; y++)
            memcpy(out + plane + y * width + (right > 0 ? right : 0),
                   source + plane + (y - down) * width + (right < 0 ? -right : 0), width - labs(right));
    }
    return out;
}

INLINE bool warp_body(Canvas *canvas, const Step *step) {
    if (is_whole_shift(step)) return shift(canvas, step);
    Matrix matrix = inverse_matrix(step);
    if (step->like_pillow && step->option == NEAREST) matrix = in_fixed_point(matrix);
    const uint8_t *bordered = with_border(canvas, step->like_pillow);
    for (int y = 0; bordered && y < canvas->height; y++) {
        for (int x = 0; x < canvas->width; x += RUN) {
            if (step->option == NEAREST) warp_run(canvas, bordered, step, &matrix, y, x, NEAREST);
            else if (step->option == BILINEAR) warp_run(canvas, bordered, step, &matrix, y, x, BILINEAR);
            else warp_run(canvas, bordered, step, &matrix, y, x, BICUBIC);
        }
    }
    return bordered;
}
WITH_VECTOR_TWIN(warp)
