/* From the canvas to the batch, in its own type, and erasing there. */
#include "pixels.h"

#ifdef __x86_64__
#include <immintrin.h>

/* A batch of floats is far larger than the cache. These stores spare reading each line before it is overwritten. */
AVX2 static size_t stream_floats(const uint8_t *plane, size_t size, const uint32_t *values, uint32_t *out) {
    size_t at = 0;
    for (; at < size && (uintptr_t)(out + at) % 16; at++) out[at] = values[plane[at]];
    for (; at + 4 <= size; at += 4) {
        const uint8_t *four = plane + at;
        _mm_stream_si128((__m128i *)(out + at),
                         _mm_setr_epi32(values[four[0]], values[four[1]], values[four[2]], values[four[3]]));
    }
    _mm_sfence();
    return at;
}
#else
#define stream_floats(plane, size, values, out) 0
#endif

static uint32_t output_value(const Output *output, int channel, uint8_t value) {
    if (output->type == UINT8) return value;
    if (output->type == FLOAT32) return ((const uint32_t *)output->values)[256 * channel + value];
    return ((const uint16_t *)output->values)[256 * channel + value];
}

static void write_plane(const Canvas *canvas, int channel, const Output *output) {
    size_t size = plane_size(canvas), start = channel * size;
    const uint8_t *restrict plane = canvas->pixels + start;
    if (output->type == UINT8 && !canvas->has_tables) {
        memcpy((uint8_t *)output->planes + start, plane, size);
        return;
    }
    uint32_t values[256];
    for (int value = 0; value < 256; value++)
        values[value] = output_value(output, channel, canvas->has_tables ? canvas->tables[channel][value] : value);
    if (output->type == FLOAT32) {
        uint32_t *restrict out = (uint32_t *)output->planes + start;
        size_t at = !canvas->portable && HAS_AVX2() ? stream_floats(plane, size, values, out) : 0;
        for (; at < size; at++) out[at] = values[plane[at]];
    } else if (output->type == UINT8) {
        uint8_t *restrict out = (uint8_t *)output->planes + start;
        for (size_t at = 0; at < size; at++) out[at] = values[plane[at]];
    } else {
        uint16_t *restrict out = (uint16_t *)output->planes + start;
        for (size_t at = 0; at < size; at++) out[at] = values[plane[at]];
    }
}

void write_output(const Canvas *canvas, const Output *output) {
    for (int channel = 0; channel < canvas->channels; channel++) write_plane(canvas, channel, output);
}

static uint32_t bits_of(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

/* To the nearest, and to the even one of two. */
static uint32_t drop_bits(uint32_t bits, int count) {
    return (bits + (1 << (count - 1)) - 1 + (bits >> count & 1)) >> count;
}

static uint16_t to_float16(float value) {
    enum { INFINITE = 0x7c00, EXPONENT_GAP = (127 - 15) << 23 };
    uint16_t sign = bits_of(value) >> 16 & 0x8000;
    float size = fabsf(value);
    if (size >= 65520) return sign | INFINITE;
    if (size < 0x1p-14f) return sign | (uint16_t)rintf(size * 0x1p24f);
    return sign | drop_bits(bits_of(size) - EXPONENT_GAP, 13);
}

INLINE void put(const Output *output, size_t at, float value) {
    switch (output->type) {
    case UINT8: ((uint8_t *)output->planes)[at] = truncated(value); break;
    case FLOAT32: ((float *)output->planes)[at] = value; break;
    case FLOAT16: ((uint16_t *)output->planes)[at] = to_float16(value); break;
    case BFLOAT16: ((uint16_t *)output->planes)[at] = drop_bits(bits_of(value), 16); break;
    }
}

typedef struct {
    uint64_t seed, counter;
    float spare;
    bool has_spare;
} Noise;

/* Standard normal, by the polar method, which makes two at a time. */
INLINE float next_normal(Noise *noise) {
    if (!(noise->has_spare ^= true)) return noise->spare;
    float x, y, square;
    do {
        uint64_t bits = random_bits(noise->seed, noise->counter++);
        x = (int32_t)bits * 0x1p-31f;
        y = (int32_t)(bits >> 32) * 0x1p-31f;
        square = x * x + y * y;
    } while (square >= 1 || square == 0);
    float scale = sqrtf(-2 * logf(square) / square);
    noise->spare = y * scale;
    return x * scale;
}

void erase(const Canvas *canvas, const Step *step, const Output *output) {
    size_t top = step->box.start[0], left = step->box.start[1], height = step->box.size[0], width = step->box.size[1];
    Noise noise = {.seed = step->box.seed};
    for (int channel = 0; channel < canvas->channels; channel++) {
        float value = step->option == NOISE_BY_CHANNEL ? next_normal(&noise) : step->fill[channel];
        for (size_t y = top; y < top + height; y++) {
            size_t start = channel * plane_size(canvas) + y * canvas->width + left;
            if (step->option == NOISE_BY_PIXEL)
                for (size_t x = 0; x < width; x++) put(output, start + x, next_normal(&noise));
            else
                for (size_t x = 0; x < width; x++) put(output, start + x, value);
        }
    }
}
