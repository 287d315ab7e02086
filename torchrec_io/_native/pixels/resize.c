/* Cuts a Crop out, resizing with torchvision's antialiased filters in 14-bit fixed point. */
#include "pixels.h"

enum { PRECISION = 14, ONE = 1 << PRECISION, HALF = ONE / 2, TAP_GROUP = 4, COLUMN_GROUP = 8 };

/* The weights that make each row or column of the result from `taps` neighbours of the source. */
typedef struct {
    int count, taps;
    int32_t *starts;
    int16_t *weights;
    const int32_t *spread;
} Filter;

/* Where the rows or columns that are kept lie in the source. */
typedef struct {
    double origin, step, stretch, reach;
    int low, high;
} Axis;

static double kernel(double distance, bool bicubic) {
    double x = fabs(distance);
    if (!bicubic) return x < 1 ? 1 - x : 0;
    return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : x < 2 ? ((-0.5 * x + 2.5) * x - 4) * x + 2 : 0;
}

static Axis axis_of(const Crop *crop, int axis, int shrink) {
    double start = (double)crop->box_start[axis] / shrink, length = (double)crop->box[axis] / shrink;
    double step = length / crop->resized[axis];
    /* Shrinking has averaged neighbours already, so the filter is narrower by as much. */
    double stretch = step > 1 ? sqrt(step * step - 0.5 + 0.5 / (shrink * shrink)) : 1;
    double reach = crop->is_resized ? stretch * (crop->bicubic ? 2 : 1) : 0.5;
    /* The filter sees nothing outside the box. */
    return (Axis){start + crop->kept_start[axis] * step, step, stretch, reach, floor(start), ceil(start + length)};
}

INLINE double centre_of(const Axis *axis, int place) { return axis->origin + (place + 0.5) * axis->step; }

INLINE int first_tap(const Axis *axis, int place) {
    int first = centre_of(axis, place) - axis->reach + 0.5;
    return first < axis->low ? axis->low : first;
}

INLINE int tap_stop(const Axis *axis, int place) {
    int stop = centre_of(axis, place) + axis->reach + 0.5;
    return stop > axis->high ? axis->high : stop;
}

Box box_under(const Crop *crop, int shrink) {
    Box box;
    for (int i = 0; i < 2; i++) {
        Axis axis = axis_of(crop, i, shrink);
        box.start[i] = first_tap(&axis, 0);
        box.stop[i] = tap_stop(&axis, crop->kept[i] - 1);
    }
    return box;
}

/* Its starts count from the first row or column of `box_under`. */
static bool make_filter(Filter *filter, Scratch *memory, const Crop *crop, int which, int shrink) {
    Axis axis = axis_of(crop, which, shrink);
    int count = crop->kept[which], padded_count = (count + COLUMN_GROUP - 1) / COLUMN_GROUP * COLUMN_GROUP;
    int taps = ((int)ceil(2 * axis.reach) + TAP_GROUP - 1) / TAP_GROUP * TAP_GROUP, lowest = first_tap(&axis, 0);
    size_t size = taps * sizeof(double) + padded_count * (sizeof(int32_t) + taps * sizeof(int16_t));
    if (!reserve(memory, size)) return false;
    double *sums = memset(memory->data, 0, size), per_pixel = 1 / axis.stretch;
    int32_t *starts = (int32_t *)(sums + taps);
    *filter = (Filter){count, taps, starts, (int16_t *)(starts + padded_count), NULL};
    for (int i = 0; i < count; i++) {
        int place = crop->flipped[which] ? count - 1 - i : i;
        int first = first_tap(&axis, place), used = tap_stop(&axis, place) - first;
        used = used > taps ? taps : used;
        double offset = first + 0.5 - centre_of(&axis, place), total = 0;
        for (int tap = 0; tap < used; tap++) sums[tap] = total += kernel((offset + tap) * per_pixel, crop->bicubic);
        /* Rounding the running sum makes the weights add up to exactly one. */
        double scale = ONE / total;
        for (int tap = 0, given = 0; tap < used; tap++) {
            int rounded = (int)(sums[tap] * scale + ONE + 0.5) - ONE;
            filter->weights[(size_t)i * taps + tap] = rounded - given;
            given = rounded;
        }
        starts[i] = first - lowest;
    }
    return true;
}

INLINE uint8_t to_byte(int32_t sum) {
    sum >>= PRECISION;
    return sum < 0 ? 0 : sum > 255 ? 255 : sum;
}

static void blend_rows(const uint8_t *first, size_t stride, const int16_t *weights, int taps, size_t size,
                       uint8_t *out) {
    enum { RUN = 32 }; /* A fixed length, which compilers vectorize. */
    for (size_t at = 0; at < size; at += RUN) {
        int32_t sums[RUN];
        for (int i = 0; i < RUN; i++) sums[i] = HALF;
        for (int tap = 0; tap < taps; tap++)
            for (int i = 0; i < RUN; i++) sums[i] += first[tap * stride + at + i] * weights[tap];
        for (int i = 0; i < RUN; i++) out[at + i] = to_byte(sums[i]);
    }
}

static void blend_columns(const uint8_t *row, const Filter *filter, int channels, uint8_t *out, size_t plane_size) {
    for (int x = 0; x < filter->count; x++) {
        const uint8_t *pixel = row + 4 * (size_t)filter->starts[x];
        const int16_t *weights = filter->weights + (size_t)x * filter->taps;
        int32_t sums[4] = {HALF, HALF, HALF, HALF};
        for (int tap = 0; tap < filter->taps; tap++)
            for (int channel = 0; channel < 4; channel++) sums[channel] += pixel[4 * tap + channel] * weights[tap];
        for (int channel = 0; channel < channels; channel++) out[channel * plane_size + x] = to_byte(sums[channel]);
    }
}

#ifdef __x86_64__
#include <immintrin.h>

AVX2 INLINE __m256i pack_sums(const __m256i *sums) {
    __m256i scaled[4];
    for (int i = 0; i < 4; i++) scaled[i] = _mm256_srai_epi32(sums[i], PRECISION);
    return _mm256_packus_epi16(_mm256_packs_epi32(scaled[0], scaled[1]), _mm256_packs_epi32(scaled[2], scaled[3]));
}

AVX2 static void blend_rows_avx2(const uint8_t *first, size_t stride, const int16_t *weights, int taps, size_t size,
                                 uint8_t *out) {
    const __m256i zero = _mm256_setzero_si256(), half = _mm256_set1_epi32(HALF);
    for (size_t at = 0; at < size; at += 32) {
        __m256i sums[4] = {half, half, half, half};
        for (int tap = 0; tap < taps; tap += 2) { /* After an odd last tap the weight is zero. */
            int32_t pair;
            memcpy(&pair, weights + tap, sizeof pair);
            const uint8_t *row = first + tap * stride + at;
            __m256i upper = _mm256_loadu_si256((const __m256i *)row), both = _mm256_set1_epi32(pair);
            __m256i lower = _mm256_loadu_si256((const __m256i *)(row + (tap + 1 < taps ? stride : 0)));
            __m256i low = _mm256_unpacklo_epi8(upper, lower), high = _mm256_unpackhi_epi8(upper, lower);
            sums[0] = _mm256_add_epi32(sums[0], _mm256_madd_epi16(_mm256_unpacklo_epi8(low, zero), both));
            sums[1] = _mm256_add_epi32(sums[1], _mm256_madd_epi16(_mm256_unpackhi_epi8(low, zero), both));
            sums[2] = _mm256_add_epi32(sums[2], _mm256_madd_epi16(_mm256_unpacklo_epi8(high, zero), both));
            sums[3] = _mm256_add_epi32(sums[3], _mm256_madd_epi16(_mm256_unpackhi_epi8(high, zero), both));
        }
        _mm256_storeu_si256((__m256i *)(out + at), pack_sums(sums));
    }
}

/* The weights as blend_columns_of multiplies by them, since it needs them again for every row. */
static const int32_t *spread_weights(const Filter *filter, Scratch *memory) {
    size_t pairs = filter->taps / 2, columns = (filter->count + COLUMN_GROUP - 1) / COLUMN_GROUP * COLUMN_GROUP;
    uint8_t *start = reserve(memory, columns * pairs * 16 + 32);
    if (!start) return NULL;
    int32_t *spread = (int32_t *)(start + (-(uintptr_t)start & 31));
    for (size_t x = 0; x < columns; x++) {
        int32_t *out = spread + (x / COLUMN_GROUP * 4 + x % 4) * pairs * 8 + (x & 4);
        for (size_t pair = 0; pair < pairs; pair++) {
            int32_t both;
            memcpy(&both, filter->weights + x * filter->taps + 2 * pair, sizeof both);
            for (int channel = 0; channel < 4; channel++) out[8 * pair + channel] = both;
        }
    }
    return spread;
}

AVX2 INLINE void blend_columns_of(const uint8_t *row, const Filter *filter, int taps, int channels, uint8_t *out,
                                  size_t plane_size) {
#define BOTH_LANES(...) _mm256_setr_epi8(__VA_ARGS__, __VA_ARGS__)
    const __m256i first_two = BOTH_LANES(0, -1, 4, -1, 1, -1, 5, -1, 2, -1, 6, -1, -1, -1, -1, -1);
    const __m256i last_two = BOTH_LANES(8, -1, 12, -1, 9, -1, 13, -1, 10, -1, 14, -1, -1, -1, -1, -1);
    const __m256i by_channel = BOTH_LANES(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
    const int32_t *starts = filter->starts;
    const __m256i *weights = (const __m256i *)filter->spread;
    for (int x = 0, count = filter->count; x < count; x += COLUMN_GROUP) {
        __m256i sums[4];
        for (int i = 0; i < 4; i++) { /* Column x + i in the low lane, and the fourth after it in the high one. */
            const uint8_t *low = row + 4 * (size_t)starts[x + i], *high = row + 4 * (size_t)starts[x + i + 4];
            sums[i] = _mm256_set1_epi32(HALF);
            for (int tap = 0; tap < taps; tap += TAP_GROUP) {
                __m256i pixels =
                    _mm256_loadu2_m128i((const __m128i *)(high + 4 * tap), (const __m128i *)(low + 4 * tap));
                __m256i a = _mm256_madd_epi16(_mm256_shuffle_epi8(pixels, first_two), *weights++);
                __m256i b = _mm256_madd_epi16(_mm256_shuffle_epi8(pixels, last_two), *weights++);
                sums[i] = _mm256_add_epi32(sums[i], _mm256_add_epi32(a, b));
            }
        }
        uint8_t planes[32];
        __m256i sorted = _mm256_permutevar8x32_epi32(_mm256_shuffle_epi8(pack_sums(sums), by_channel),
                                                     _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
        _mm256_storeu_si256((__m256i *)planes, sorted);
        for (int channel = 0; channel < channels; channel++) {
            if (count - x >= COLUMN_GROUP) memcpy(out + channel * plane_size + x, planes + 8 * channel, COLUMN_GROUP);
            else memcpy(out + channel * plane_size + x, planes + 8 * channel, count - x);
        }
    }
}

AVX2 static void blend_columns_avx2(const uint8_t *row, const Filter *filter, int channels, uint8_t *out,
                                    size_t plane_size) {
    if (filter->taps == TAP_GROUP && channels == 3) blend_columns_of(row, filter, TAP_GROUP, 3, out, plane_size);
    else if (filter->taps == 2 * TAP_GROUP && channels == 3)
        blend_columns_of(row, filter, 2 * TAP_GROUP, 3, out, plane_size);
    else blend_columns_of(row, filter, filter->taps, channels, out, plane_size);
}
#else
#define blend_rows_avx2 blend_rows
#define blend_columns_avx2 blend_columns
#define spread_weights(filter, memory) NULL
#endif

static const uint8_t *pixel_at(const Region *region, int y, int x) {
    return region->first + (y - region->corner[0]) * region->row_stride +
           (x - region->corner[1]) * region->pixel_stride;
}

INLINE void copy_strided(const uint8_t *restrict from, ptrdiff_t stride, ptrdiff_t count, uint8_t *restrict to) {
    for (ptrdiff_t x = 0; x < count; x++) to[x] = from[x * stride];
}

/* Constant strides let the compiler vectorize the usual layouts. */
AVX2 static void copy_row_avx2(const uint8_t *from, ptrdiff_t stride, int count, uint8_t *to) {
    if (stride == 4) copy_strided(from, 4, count, to);
    else if (stride == 3) copy_strided(from, 3, count, to);
    else if (stride == 1) copy_strided(from, 1, count, to);
    else if (stride == -1) copy_strided(from, -1, count, to);
    else copy_strided(from, stride, count, to);
}

static void copy_out(const Canvas *canvas, const Region *source, const Crop *crop, uint8_t *out) {
    int height = crop->box[0], width = crop->box[1], first_x = crop->box_start[1] + (crop->flipped[1] ? width - 1 : 0);
    ptrdiff_t stride = crop->flipped[1] ? -source->pixel_stride : source->pixel_stride;
    for (int y = 0; y < height; y++) {
        const uint8_t *row = pixel_at(source, crop->box_start[0] + (crop->flipped[0] ? height - 1 - y : y), first_x);
        for (int channel = 0; channel < canvas->channels; channel++) {
            const uint8_t *from = row + channel * source->channel_stride;
            uint8_t *to = out + ((size_t)channel * height + y) * width;
            if (!canvas->portable && HAS_AVX2()) copy_row_avx2(from, stride, width, to);
            else copy_strided(from, stride, width, to);
        }
    }
}

INLINE void interleave(const uint8_t *restrict from, ptrdiff_t step, ptrdiff_t to_green, ptrdiff_t count,
                       uint8_t *restrict to) {
    const uint8_t *green = from + to_green, *blue = green + to_green;
    for (ptrdiff_t x = 0; x < count; x++) { /* Whole pixels, since compilers vectorize that far better than bytes. */
        uint32_t pixel = from[x * step] | green[x * step] << 8 | blue[x * step] << 16;
        memcpy(to + 4 * x, &pixel, sizeof pixel);
    }
}

AVX2 static void interleave_planes_avx2(const uint8_t *from, ptrdiff_t to_green, ptrdiff_t count, uint8_t *to) {
    interleave(from, 1, to_green, count, to);
}

static bool copy_as_rgbx(Canvas *canvas, const Region *source, Box box, Region *copy) {
    ptrdiff_t height = box.stop[0] - box.start[0], width = box.stop[1] - box.start[1], step = source->pixel_stride;
    ptrdiff_t to_green = canvas->channels > 1 ? source->channel_stride : 0;
    uint8_t *pixels = reserve(&canvas->copy, 4 * width * height + ROW_PADDING);
    for (ptrdiff_t y = 0; pixels && y < height; y++) {
        const uint8_t *from = pixel_at(source, box.start[0] + y, box.start[1]);
        if (step == 1 && !canvas->portable && HAS_AVX2())
            interleave_planes_avx2(from, to_green, width, pixels + 4 * width * y);
        else interleave(from, step, to_green, width, pixels + 4 * width * y);
    }
    *copy = (Region){pixels, {box.start[0], box.start[1]}, source->shrink, 4 * width, 4, 1, true};
    return pixels;
}

/* Planes are interleaved after their rows are blended, when there are fewer. `spare` has room for a padded row of each.
 */
static void blend_planes(const Canvas *canvas, const uint8_t *first, const Region *source, const int16_t *weights,
                         int taps, size_t width, uint8_t *spare, uint8_t *out) {
    bool vectors = !canvas->portable && HAS_AVX2();
    size_t to_green = canvas->channels > 1 ? width + ROW_PADDING : 0;
    for (int channel = 0; channel < canvas->channels; channel++) {
        const uint8_t *plane = first + channel * source->channel_stride;
        (vectors ? blend_rows_avx2 : blend_rows)(plane, source->row_stride, weights, taps, width,
                                                 spare + channel * to_green);
    }
    if (vectors) interleave_planes_avx2(spare, to_green, width, out);
    else interleave(spare, 1, to_green, width, out);
}

bool cut_out(Canvas *canvas, const Region *source, const Crop *crop, uint8_t *planes) {
    if (!crop->is_resized) {
        copy_out(canvas, source, crop, planes);
        return true;
    }
    Box box = box_under(crop, source->shrink);
    Region padded = *source;
    Filter rows, columns;
    if (!source->is_padded && !copy_as_rgbx(canvas, source, box, &padded)) return false;
    if (!make_filter(&rows, &canvas->filters[0], crop, 0, source->shrink)) return false;
    if (!make_filter(&columns, &canvas->filters[1], crop, 1, source->shrink)) return false;
    size_t width = box.stop[1] - box.start[1], plane_size = (size_t)rows.count * columns.count;
    size_t blended_size = 4 * (width + columns.taps) + ROW_PADDING;
    uint8_t *blended = reserve(&canvas->rows, blended_size + 3 * (width + ROW_PADDING));
    if (!blended) return false;
    bool vectors = !canvas->portable && HAS_AVX2();
    if (vectors && !(columns.spread = spread_weights(&columns, &canvas->spread_weights))) return false;
    for (int y = 0; y < rows.count; y++) {
        const int16_t *weights = rows.weights + (size_t)y * rows.taps;
        int taps = rows.taps;
        while (taps > 1 && !weights[taps - 1]) taps--;
        const uint8_t *first = pixel_at(&padded, box.start[0] + rows.starts[y], box.start[1]);
        uint8_t *out = planes + (size_t)y * columns.count;
        if (padded.pixel_stride == 1)
            blend_planes(canvas, first, &padded, weights, taps, width, blended + blended_size, blended);
        else (vectors ? blend_rows_avx2 : blend_rows)(first, padded.row_stride, weights, taps, 4 * width, blended);
        (vectors ? blend_columns_avx2 : blend_columns)(blended, &columns, canvas->channels, out, plane_size);
    }
    return true;
}
