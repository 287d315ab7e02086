/* Decodes only the rows and columns that are asked for. */
#include <setjmp.h>

#include "jpeg.h"

enum { PROGRESSIVE_FRAME = 0xc2, START_OF_SCAN = 0xda };
enum { MOST_PIXELS_IN_A_BYTE = 8 * DCTSIZE2 }; /* A block takes at least one bit. */

struct JpegDecoder {
    struct jpeg_decompress_struct jpeg; /* First, so that libjpeg's callbacks can find the rest. */
    struct jpeg_error_mgr errors;
    jmp_buf on_error;
    EntropyDecoder *entropy; /* NULL to use libjpeg's. */
    Scratch pixels, row_pointers;
};

static void give_up(j_common_ptr jpeg) { longjmp(((JpegDecoder *)jpeg)->on_error, 1); }

static void on_message(j_common_ptr jpeg, int level) {
    if (level < 0) give_up(jpeg); /* A warning: the data is damaged, and libjpeg would make pixels up. */
}

static JpegDecoder *new_decoder(bool portable) {
    JpegDecoder *decoder = calloc(1, sizeof(JpegDecoder));
    if (!decoder) return NULL;
    if (!portable && entropy_decoder_is_trusted) decoder->entropy = new_entropy_decoder();
    jpeg_std_error(&decoder->errors);
    decoder->errors.error_exit = give_up;
    decoder->errors.emit_message = on_message;
    return decoder;
}

static void free_decoder(JpegDecoder *decoder) {
    if (!decoder) return;
    free_entropy_decoder(decoder->entropy);
    free(decoder->pixels.data);
    free(decoder->row_pointers.data);
    free(decoder);
}

/* The offset of the frame header, or 0. */
static size_t find_frame(const uint8_t *data, size_t size) {
    if (size < 2 || data[0] != 0xff || data[1] != 0xd8) return 0;
    for (size_t at = 2; at + 10 <= size && data[at] == 0xff; at += 2 + (data[at + 2] << 8 | data[at + 3]))
        if (data[at + 1] >= 0xc0 && data[at + 1] <= PROGRESSIVE_FRAME) return at;
    return 0;
}

/* Too many, if metadata holds the same two bytes. Python then counts properly. */
static int64_t count_scans(const uint8_t *data, size_t size) {
    int64_t count = 0;
    for (const uint8_t *at = data, *last = data + size - 1; (at = memchr(at, 0xff, last - at)); at++)
        count += at[1] == START_OF_SCAN;
    return count;
}

void read_jpeg_size(const uint8_t *data, size_t size, int64_t most_scans, int64_t *rows_and_columns) {
    rows_and_columns[0] = rows_and_columns[1] = 0;
    size_t at = find_frame(data, size);
    if (!at || data[at + 4] != 8 || (data[at + 9] != 1 && data[at + 9] != 3)) return;
    if (data[at + 1] == PROGRESSIVE_FRAME && count_scans(data, size) > most_scans) return;
    size_t rows = data[at + 5] << 8 | data[at + 6], columns = data[at + 7] << 8 | data[at + 8];
    if (rows * columns > size * MOST_PIXELS_IN_A_BYTE) return;
    rows_and_columns[0] = rows;
    rows_and_columns[1] = columns;
}

/* A crop never reads to the end, so it would not notice a cut. */
static bool has_end_marker(const uint8_t *scan, size_t size) {
    for (size_t at = size; at >= 2; at--)
        if (scan[at - 2] == 0xff && scan[at - 1] == JPEG_EOI) return true;
    return false;
}

/* Scaling coarsens the colours of other images, and before 3.0.0 libjpeg-turbo then crops them at the wrong place. */
static bool can_shrink(j_decompress_ptr jpeg) { return jpeg->max_h_samp_factor <= 2 && jpeg->max_v_samp_factor <= 2; }

static bool decode(JpegDecoder *decoder, const Jpeg *file, Box box, int shrink, Region *region) {
    j_decompress_ptr jpeg = &decoder->jpeg;
    jpeg_mem_src(jpeg, file->data, file->size);
    if (jpeg_read_header(jpeg, TRUE) != JPEG_HEADER_OK) return false;
    if ((int)jpeg->image_height != file->stated_size[0] || (int)jpeg->image_width != file->stated_size[1]) return false;
    if (!has_end_marker(jpeg->src->next_input_byte, jpeg->src->bytes_in_buffer)) return false;
    if (shrink > 1 && !can_shrink(jpeg)) return false;
    jpeg->scale_num = 1;
    jpeg->scale_denom = shrink;
    jpeg->out_color_space = JCS_EXT_RGBX;
    if (!jpeg_start_decompress(jpeg)) return false;
    if (box.stop[0] > (int)jpeg->output_height || box.stop[1] > (int)jpeg->output_width) return false;

    /* A margin gives chroma upsampling its true neighbours at the crop's edges. */
    int margin = jpeg->max_h_samp_factor > 1 ? 2 * jpeg->max_h_samp_factor : 0;
    JDIMENSION left = box.start[1] > margin ? box.start[1] - margin : 0, right = box.stop[1] + margin;
    JDIMENSION width = (right < jpeg->output_width ? right : jpeg->output_width) - left;
    jpeg_crop_scanline(jpeg, &left, &width);
    int mcu_width = (jpeg->num_components > 1 ? jpeg->max_h_samp_factor : 1) * DCTSIZE / shrink;
    if (decoder->entropy)
        take_over_entropy_decoding(decoder->entropy, jpeg, left / mcu_width, (left + width - 1) / mcu_width);

    size_t stride = (4 * (size_t)width + 31) / 32 * 32, height = box.stop[0] - box.start[0];
    uint8_t *memory = reserve(&decoder->pixels, height * stride + 32 + ROW_PADDING);
    JSAMPROW *row_pointers = reserve(&decoder->row_pointers, height * sizeof(JSAMPROW));
    if (!memory || !row_pointers) return false;
    /* Aligned rows would make libjpeg-turbo write past the cache, and the resize reads them at once. */
    uint8_t *pixels = memory + (-(uintptr_t)memory & 15) + 4;
    for (size_t row = 0; row < height; row++) row_pointers[row] = pixels + row * stride;
    if (box.start[0] && jpeg_skip_scanlines(jpeg, box.start[0]) != (JDIMENSION)box.start[0]) return false;
    for (size_t done = 0, got; done < height; done += got)
        if (!(got = jpeg_read_scanlines(jpeg, row_pointers + done, height - done))) return false;
    *region = (Region){pixels, {box.start[0], left}, shrink, stride, 4, 1, true};
    return true;
}

static bool decode_or_decline(JpegDecoder *decoder, const Jpeg *file, Box box, int shrink, Region *region) {
    volatile bool decoded = false;
    /* A new libjpeg state for each image: a used one would lend its tables to a file that lacks its own. */
    decoder->jpeg = (struct jpeg_decompress_struct){.err = &decoder->errors};
    if (!setjmp(decoder->on_error)) {
        jpeg_create_decompress(&decoder->jpeg);
        decoded = decode(decoder, file, box, shrink, region);
    }
    jpeg_destroy_decompress(&decoder->jpeg);
    return decoded;
}

const JpegFunctions JPEG_FUNCTIONS = {new_decoder, free_decoder, decode_or_decline};
