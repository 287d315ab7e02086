/* Antialiased resizing with torchvision's filters, in 14-bit fixed point. Each variant gives the same pixels. */
#include <math.h>

#include "pixels.h"

enum { PRECISION = 14, ONE = 1 << PRECISION, HALF = ONE / 2, TAP_GROUP = 4, COLUMN_GROUP = 8 };

static double kernel(double distance, bool bicubic) {
    double x = fabs(distance);
    if (!bicubic) return x < 1 ? 1 - x : 0;
    return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : x < 2 ? ((-0.5 * x + 2.5) * x - 4) * x + 2 : 0;
}

bool make_filter(Filter *filter, const View *view, int axis, int shrink, bool bicubic) {
    double start = (double)view->box_start[axis] / shrink, length = (double)view->box[axis] / shrink;
    double step = length / view->resized[axis], stretch = step > 1 ? step : 1, reach = stretch * (bicubic ? 2 : 1);
    int low = floor(start), high = ceil(start + length); /* The filter sees nothing outside the box. */
    int count = view->window[axis], padded_count = (count + COLUMN_GROUP - 1) / COLUMN_GROUP * COLUMN_GROUP;
    int taps = ((int)ceil(2 * reach) + TAP_GROUP - 1) / TAP_GROUP * TAP_GROUP;
    size_t size = padded_count * (sizeof(int32_t) + taps * sizeof(int16_t));
    if (!reserve(&filter->memory, size)) return false;
    filter->starts = memset(filter->memory.data, 0, size);
    filter->weights = (int16_t *)(filter->starts + padded_count);
    filter->count = count, filter->taps = taps, filter->lowest = high, filter->highest = low;
    for (int i = 0; i < count; i++) {
        double centre = start + (view->window_start[axis] + (view->flipped[axis] ? count - 1 - i : i) + 0.5) * step;
        int first = centre - reach + 0.5, stop = centre + reach + 0.5;
        first = first < low ? low : first, stop = stop > high ? high : stop;
        stop = stop > first + taps ? first + taps : stop;
        double total = 0, so_far = 0;
        for (int at = first; at < stop; at++) total += kernel((at + 0.5 - centre) / stretch, bicubic);
        if (!(total > 0)) return false;
        /* Rounding the running sum makes the weights add up to exactly one. */
        for (int at = first, given = 0; at < stop; at++) {
            so_far += kernel((at + 0.5 - centre) / stretch, bicubic);
            int rounded = (int)(so_far / total * ONE + ONE + 0.5) - ONE;
            filter->weights[(size_t)i * taps + at - first] = rounded - given;
            given = rounded;
        }
        filter->starts[i] = first;
        filter->lowest = first < filter->lowest ? first : filter->lowest;
        filter->highest = stop > filter->highest ? stop : filter->highest;
    }
    for (int i = count; i < padded_count; i++) filter->starts[i] = filter->lowest;
    return true;
}

INLINE uint8_t to_byte(int32_t sum) {
    sum >>= PRECISION;
    return sum < 0 ? 0 : sum > 255 ? 255 : sum;
}

static void blend_rows(const uint8_t *first, size_t stride, const int16_t *weights, int taps, size_t size, uint8_t *out) {
    enum { RUN = 32 }; /* A fixed length, which compilers vectorize. */
    for (size_t at = 0; at < size; at += RUN) {
        int32_t sums[RUN];
        for (int i = 0; i < RUN; i++) sums[i] = HALF;
        for (int tap = 0; tap < taps; tap++)
            for (int i = 0; i < RUN; i++) sums[i] += first[tap * stride + at + i] * weights[tap];
        for (int i = 0; i < RUN; i++) out[at + i] = to_byte(sums[i]);
    }
}

static void blend_columns(const uint8_t *row, int left, const Filter *filter, uint8_t *out, size_t plane_size) {
    for (int x = 0; x < filter->count; x++) {
        const uint8_t *pixel = row + 4 * (filter->starts[x] - left);
        const int16_t *weights = filter->weights + (size_t)x * filter->taps;
        int32_t sums[4] = {HALF, HALF, HALF, HALF};
        for (int tap = 0; tap < filter->taps; tap++)
            for (int channel = 0; channel < 4; channel++) sums[channel] += pixel[4 * tap + channel] * weights[tap];
        for (int channel = 0; channel < 3; channel++) out[channel * plane_size + x] = to_byte(sums[channel]);
    }
}

#ifdef __x86_64__
#include <immintrin.h>
#define AVX2 __attribute__((target("avx2")))
#define HAS_AVX2() __builtin_cpu_supports("avx2")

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

AVX2 INLINE void blend_columns_of(const uint8_t *row, int left, const Filter *filter, int taps, uint8_t *out,
                                  size_t plane_size) {
#define BOTH_LANES(...) _mm256_setr_epi8(__VA_ARGS__, __VA_ARGS__)
    const __m256i first_two = BOTH_LANES(0, -1, 4, -1, 1, -1, 5, -1, 2, -1, 6, -1, -1, -1, -1, -1);
    const __m256i last_two = BOTH_LANES(8, -1, 12, -1, 9, -1, 13, -1, 10, -1, 14, -1, -1, -1, -1, -1);
    const __m256i by_channel = BOTH_LANES(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
    const int32_t *starts = filter->starts;
    const int16_t *all_weights = filter->weights;
    for (int x = 0, count = filter->count; x < count; x += COLUMN_GROUP) {
        __m256i sums[4];
        for (int i = 0; i < 4; i++) { /* Column x + i in the low lane, and the fourth after it in the high one. */
            const uint8_t *low = row + 4 * (starts[x + i] - left), *high = row + 4 * (starts[x + i + 4] - left);
            const int16_t *weights = all_weights + (size_t)(x + i) * taps;
            sums[i] = _mm256_set1_epi32(HALF);
            for (int tap = 0; tap < taps; tap += TAP_GROUP) {
                __m256i pixels = _mm256_loadu2_m128i((const __m128i *)(high + 4 * tap), (const __m128i *)(low + 4 * tap));
                __m256i four = _mm256_set_m128i(_mm_loadl_epi64((const __m128i *)(weights + 4 * taps + tap)),
                                                _mm_loadl_epi64((const __m128i *)(weights + tap)));
                __m256i a = _mm256_madd_epi16(_mm256_shuffle_epi8(pixels, first_two), _mm256_shuffle_epi32(four, 0x00));
                __m256i b = _mm256_madd_epi16(_mm256_shuffle_epi8(pixels, last_two), _mm256_shuffle_epi32(four, 0x55));
                sums[i] = _mm256_add_epi32(sums[i], _mm256_add_epi32(a, b));
            }
        }
        uint8_t planes[32];
        __m256i sorted = _mm256_permutevar8x32_epi32(_mm256_shuffle_epi8(pack_sums(sums), by_channel),
                                                     _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
        _mm256_storeu_si256((__m256i *)planes, sorted);
        for (int channel = 0; channel < 3; channel++) {
            if (count - x >= COLUMN_GROUP) memcpy(out + channel * plane_size + x, planes + 8 * channel, COLUMN_GROUP);
            else memcpy(out + channel * plane_size + x, planes + 8 * channel, count - x);
        }
    }
}

AVX2 static void blend_columns_avx2(const uint8_t *row, int left, const Filter *filter, uint8_t *out, size_t plane_size) {
    if (filter->taps == TAP_GROUP) blend_columns_of(row, left, filter, TAP_GROUP, out, plane_size);
    else blend_columns_of(row, left, filter, filter->taps, out, plane_size);
}
#else
#define HAS_AVX2() false
#define blend_rows_avx2 blend_rows
#define blend_columns_avx2 blend_columns
#endif

const char *resize_code(void) { return HAS_AVX2() ? "avx2" : "portable"; }

bool resample(const uint8_t *pixels, size_t stride, int top, int left, const Filter *rows, const Filter *columns,
              uint8_t *planes, Scratch *scratch, bool portable) {
    size_t size = 4 * (size_t)(columns->highest - columns->lowest), plane_size = (size_t)rows->count * columns->count;
    uint8_t *blended = reserve(scratch, size + 4 * (size_t)columns->taps + ROW_PADDING);
    if (!blended) return false;
    bool vectors = !portable && HAS_AVX2();
    for (int y = 0; y < rows->count; y++) {
        const int16_t *weights = rows->weights + (size_t)y * rows->taps;
        int taps = rows->taps;
        while (taps > 1 && !weights[taps - 1]) taps--;
        const uint8_t *first = pixels + (rows->starts[y] - top) * stride + 4 * (columns->lowest - left);
        (vectors ? blend_rows_avx2 : blend_rows)(first, stride, weights, taps, size, blended);
        (vectors ? blend_columns_avx2 : blend_columns)(blended, columns->lowest, columns, planes + (size_t)y * columns->count, plane_size);
    }
    return true;
}
