/* JPEG decoding fused with a crop, a resize and flips. Nothing here touches Python. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <jpeglib.h>

#if !defined(LIBJPEG_TURBO_VERSION_NUMBER) || LIBJPEG_TURBO_VERSION_NUMBER < 2000000
#error "The fast JPEG decoder needs libjpeg-turbo 2.0 or later"
#endif

#define INLINE static inline __attribute__((always_inline))

/* A row of Views.table in images/geometry.py. Pairs are (rows, columns). */
typedef struct { int32_t box_start[2], box[2], resized[2], window_start[2], window[2], flipped[2]; } View;

/* Memory that is kept from one image to the next. */
typedef struct { void *data; size_t size; } Scratch;

static inline void *reserve(Scratch *scratch, size_t size) {
    if (size > scratch->size || !scratch->data) {
        free(scratch->data);
        scratch->size = (scratch->data = calloc(size + size / 2 + 1, 1)) ? size + size / 2 : 0;
    }
    return scratch->data;
}

/* resize.c: the weights that make each output row or column from `taps` neighbours of the source. */
typedef struct {
    int count, taps, lowest, highest; /* The source range that is used is lowest..highest. */
    int32_t *starts;
    int16_t *weights;
    Scratch memory;
} Filter;
enum { ROW_PADDING = 128 }; /* Vector loads may go this many bytes past the end of a source row. */
bool make_filter(Filter *filter, const View *view, int axis, int shrink, bool bicubic);
/* From RGBX pixels, whose first is at (top, left) of the image, to planes of R, G and B. */
bool resample(const uint8_t *pixels, size_t stride, int top, int left, const Filter *rows, const Filter *columns,
              uint8_t *planes, Scratch *scratch, bool portable);
const char *resize_code(void);

/* huffman.c */
typedef struct EntropyDecoder EntropyDecoder;
EntropyDecoder *new_entropy_decoder(void);
void free_entropy_decoder(EntropyDecoder *decoder);
/* Call after jpeg_start_decompress. Only MCU columns first..last get coefficients. False leaves libjpeg's own. */
bool take_over_entropy_decoding(EntropyDecoder *decoder, j_decompress_ptr jpeg, int first_column, int last_column);

/* jpeg.c */
typedef struct JpegDecoder JpegDecoder;
JpegDecoder *new_jpeg_decoder(void);
void free_jpeg_decoder(JpegDecoder *decoder);
/* The size of a gray or three-channel JPEG, or zeros. */
void read_jpeg_size(const uint8_t *data, size_t size, int64_t *rows_and_columns);
/* False declines the image: anything unusual or damaged is left to Pillow. */
bool decode_jpeg(JpegDecoder *decoder, const uint8_t *data, size_t size, const View *view, bool bicubic, bool portable,
                 uint8_t *planes);
