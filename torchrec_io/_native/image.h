/* What the JPEG decoder and the pixel operations share. They are separate extensions, since only one needs libjpeg. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define INLINE static inline __attribute__((always_inline))

/* Memory that is kept from one image to the next. */
typedef struct {
    void *data;
    size_t size;
} Scratch;

/* What it held is lost when it grows. */
static inline void *reserve(Scratch *scratch, size_t size) {
    if (size > scratch->size || !scratch->data) {
        free(scratch->data);
        scratch->size = (scratch->data = calloc(size + size / 2 + 1, 1)) ? size + size / 2 : 0;
    }
    return scratch->data;
}

/* Pairs are (rows, columns) throughout. */
typedef struct {
    int start[2], stop[2];
} Box;

enum { ROW_PADDING = 128 }; /* Vector loads may go this many bytes past the end of a row. */

/* Pixels to read: a part of an image, which may have been made `shrink` times smaller as it was decoded. */
typedef struct {
    const uint8_t *first; /* The pixel at `corner`. */
    int corner[2], shrink;
    ptrdiff_t row_stride, pixel_stride, channel_stride;
    bool is_padded; /* Planes, or four bytes a pixel, with ROW_PADDING after the last row. */
} Region;

typedef struct {
    const uint8_t *data;
    size_t size;
    int stated_size[2];
} Jpeg;
typedef struct JpegDecoder JpegDecoder;

/* The `_jpeg` extension hands these to `_pixels` in a capsule. */
typedef struct {
    JpegDecoder *(*create)(bool portable);
    void (*destroy)(JpegDecoder *decoder);
    /* `box` is in shrunken pixels. False declines the image: anything unusual or damaged is left to Pillow. */
    bool (*decode)(JpegDecoder *decoder, const Jpeg *file, Box box, int shrink, Region *region);
} JpegFunctions;
#define JPEG_CAPSULE "torchrec_io.JpegFunctions"
