/* huffman.c replaces a function inside libjpeg, whose layout is no part of its interface. The headers say nothing of
 * the library that is loaded, so this tries the replacement on it, once, with an image made for the purpose. */
#include <setjmp.h>

#include "jpeg.h"

enum { SIDE = 112, MOST_BYTES = 64 << 10 };

bool entropy_decoder_is_trusted = true;

typedef struct {
    struct jpeg_compress_struct jpeg;
    struct jpeg_error_mgr errors;
    jmp_buf on_error;
} Encoder;

static void give_up(j_common_ptr jpeg) { longjmp(((Encoder *)jpeg)->on_error, 1); }

/* Noise that grows from left to right, so that short and long codes both occur. */
static void write_noise(j_compress_ptr jpeg) {
    jpeg->image_width = jpeg->image_height = SIDE;
    jpeg->input_components = 3;
    jpeg->in_color_space = JCS_RGB;
    jpeg_set_defaults(jpeg);
    jpeg_set_quality(jpeg, 100, TRUE);
    jpeg->restart_interval = 10;
    jpeg_start_compress(jpeg, TRUE);
    uint32_t state = 1;
    JSAMPLE row[3 * SIDE];
    for (int y = 0; y < SIDE; y++) {
        for (int at = 0; at < 3 * SIDE; at++) {
            state = state * 1664525 + 1013904223;
            row[at] = y + (state >> 24) * at / (3 * SIDE);
        }
        jpeg_write_scanlines(jpeg, &(JSAMPROW){row}, 1);
    }
    jpeg_finish_compress(jpeg);
}

static bool encode(uint8_t *file, unsigned long *size) {
    static Encoder encoder;
    volatile bool encoded = false;
    encoder.jpeg.err = jpeg_std_error(&encoder.errors);
    encoder.errors.error_exit = give_up;
    if (!setjmp(encoder.on_error)) {
        jpeg_create_compress(&encoder.jpeg);
        jpeg_mem_dest(&encoder.jpeg, &file, size);
        write_noise(&encoder.jpeg);
        encoded = *size <= MOST_BYTES;
    }
    jpeg_destroy_compress(&encoder.jpeg);
    return encoded;
}

static bool are_equal(const Region *ours, const Region *theirs, Box box) {
    for (int y = 0; y < box.stop[0] - box.start[0]; y++) {
        size_t size = 4 * (box.stop[1] - ours->corner[1]);
        if (memcmp(ours->first + y * ours->row_stride, theirs->first + y * theirs->row_stride, size)) return false;
    }
    return true;
}

bool entropy_decoders_agree(void) {
    static uint8_t data[MOST_BYTES];
    unsigned long size = sizeof data;
    if (!encode(data, &size)) return false;
    Jpeg file = {data, size, {SIDE, SIDE}};
    Box box = {{20, 40}, {SIDE, SIDE}};
    JpegDecoder *ours = JPEG_FUNCTIONS.create(false), *theirs = JPEG_FUNCTIONS.create(true);
    Region our_pixels, their_pixels;
    size_t decodes_before = entropy_decodes();
    bool agree = ours && theirs && JPEG_FUNCTIONS.decode(ours, &file, box, 1, &our_pixels) &&
                 JPEG_FUNCTIONS.decode(theirs, &file, box, 1, &their_pixels) &&
                 entropy_decodes() == decodes_before + 1 && are_equal(&our_pixels, &their_pixels, box);
    JPEG_FUNCTIONS.destroy(ours);
    JPEG_FUNCTIONS.destroy(theirs);
    return agree;
}
