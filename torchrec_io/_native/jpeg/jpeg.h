/* Decoding a part of a JPEG with libjpeg-turbo. Nothing here touches Python. */
#pragma once
#include <stdio.h>

#include <jpeglib.h>

#include "../image.h"

#if !defined(LIBJPEG_TURBO_VERSION_NUMBER) || LIBJPEG_TURBO_VERSION_NUMBER < 2000000
#error "The fast JPEG decoder needs libjpeg-turbo 2.0 or later"
#endif

/* huffman.c */
typedef struct EntropyDecoder EntropyDecoder;
EntropyDecoder *new_entropy_decoder(void);
void free_entropy_decoder(EntropyDecoder *decoder);
/* Call after jpeg_start_decompress. Only MCU columns first..last get coefficients. False leaves libjpeg's own. */
bool take_over_entropy_decoding(EntropyDecoder *decoder, j_decompress_ptr jpeg, int first_column, int last_column);
/* The images for which libjpeg has really called our decoder, in this process. */
size_t entropy_decodes(void);

/* jpeg.c */
extern const JpegFunctions JPEG_FUNCTIONS;
/* The size of a gray or three-channel JPEG that is plainly within the limits, or zeros. */
void read_jpeg_size(const uint8_t *data, size_t size, int64_t most_scans, int64_t *rows_and_columns);

/* self_check.c: whether both entropy decoders give the same pixels with the libjpeg that is loaded. */
bool entropy_decoders_agree(void);
extern bool entropy_decoder_is_trusted;
