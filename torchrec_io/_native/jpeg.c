/* Decodes only the rows and columns that a view needs, at the smallest DCT scale that is no smaller than its output. */
#include <setjmp.h>

#include "pixels.h"

enum { MOST_SCANS = 500 }; /* Real files have about ten. Thousands would take minutes. */

struct JpegDecoder {
    struct jpeg_decompress_struct jpeg; /* First, so that libjpeg's callbacks can find the rest. */
    struct jpeg_error_mgr errors;
    struct jpeg_progress_mgr progress;
    jmp_buf on_error;
    EntropyDecoder *entropy;
    Filter rows, columns;
    Scratch pixels, row_pointers, blended;
};

static void give_up(j_common_ptr jpeg) { longjmp(((JpegDecoder *)jpeg)->on_error, 1); }

static void on_message(j_common_ptr jpeg, int level) {
    if (level < 0) give_up(jpeg); /* A warning: the data is damaged, and libjpeg would make pixels up. */
}

static void on_progress(j_common_ptr jpeg) {
    if (((j_decompress_ptr)jpeg)->input_scan_number > MOST_SCANS) give_up(jpeg);
}

JpegDecoder *new_jpeg_decoder(void) {
    JpegDecoder *decoder = calloc(1, sizeof(JpegDecoder));
    if (!decoder || !(decoder->entropy = new_entropy_decoder())) return free(decoder), NULL;
    jpeg_std_error(&decoder->errors);
    decoder->errors.error_exit = give_up, decoder->errors.emit_message = on_message;
    decoder->progress.progress_monitor = on_progress;
    return decoder;
}

void free_jpeg_decoder(JpegDecoder *decoder) {
    free_entropy_decoder(decoder->entropy);
    free(decoder->rows.memory.data), free(decoder->columns.memory.data);
    free(decoder->pixels.data), free(decoder->row_pointers.data), free(decoder->blended.data);
    free(decoder);
}

/* The offset of the frame header, or 0. */
static size_t find_frame(const uint8_t *data, size_t size) {
    if (size < 2 || data[0] != 0xff || data[1] != 0xd8) return 0;
    for (size_t at = 2; at + 10 <= size && data[at] == 0xff; at += 2 + (data[at + 2] << 8 | data[at + 3]))
        if (data[at + 1] >= 0xc0 && data[at + 1] <= 0xc2) return at;
    return 0;
}

void read_jpeg_size(const uint8_t *data, size_t size, int64_t *rows_and_columns) {
    size_t at = find_frame(data, size);
    bool usual = at && data[at + 4] == 8 && (data[at + 9] == 1 || data[at + 9] == 3);
    rows_and_columns[0] = usual ? data[at + 5] << 8 | data[at + 6] : 0;
    rows_and_columns[1] = usual ? data[at + 7] << 8 | data[at + 8] : 0;
}

/* A crop never reads to the end, so it would not notice a cut. */
static bool has_end_marker(const uint8_t *scan, size_t size) {
    for (size_t at = size; at >= 2; at--)
        if (scan[at - 2] == 0xff && scan[at - 1] == JPEG_EOI) return true;
    return false;
}

static bool lies_within(const View *view, int axis, int64_t size) {
    return view->box_start[axis] >= 0 && view->box[axis] > 0 && (int64_t)view->box_start[axis] + view->box[axis] <= size &&
           view->window_start[axis] >= 0 && view->window[axis] > 0 && view->resized[axis] <= JPEG_MAX_DIMENSION &&
           (int64_t)view->window_start[axis] + view->window[axis] <= view->resized[axis];
}

/* libjpeg-turbo has vector code for halving only. */
static int best_shrink(const View *view) {
    int shrink = 1;
    while (shrink < 8 && view->box[0] >= 2 * shrink * view->resized[0] && view->box[1] >= 2 * shrink * view->resized[1])
        shrink *= 2;
    return shrink;
}

static bool decode(JpegDecoder *decoder, const uint8_t *data, size_t size, const View *view, bool bicubic, bool portable,
                   uint8_t *planes) {
    j_decompress_ptr jpeg = &decoder->jpeg;
    Filter *rows = &decoder->rows, *columns = &decoder->columns;
    int64_t stated[2];
    read_jpeg_size(data, size, stated);
    jpeg_mem_src(jpeg, data, size);
    if (jpeg_read_header(jpeg, TRUE) != JPEG_HEADER_OK || jpeg->image_height != stated[0] || jpeg->image_width != stated[1] ||
        !lies_within(view, 0, stated[0]) || !lies_within(view, 1, stated[1]) ||
        !has_end_marker(jpeg->src->next_input_byte, jpeg->src->bytes_in_buffer))
        return false;
    int shrink = best_shrink(view);
    if (!make_filter(rows, view, 0, shrink, bicubic) || !make_filter(columns, view, 1, shrink, bicubic)) return false;
    jpeg->scale_num = 1, jpeg->scale_denom = shrink, jpeg->out_color_space = JCS_EXT_RGBX;
    if (!jpeg_start_decompress(jpeg) || rows->highest > (int)jpeg->output_height || columns->highest > (int)jpeg->output_width)
        return false;

    /* A margin gives chroma upsampling its true neighbours at the crop's edges. */
    int margin = jpeg->max_h_samp_factor > 1 ? 2 * jpeg->max_h_samp_factor : 0;
    JDIMENSION left = columns->lowest > margin ? columns->lowest - margin : 0, right = columns->highest + margin;
    JDIMENSION width = (right < jpeg->output_width ? right : jpeg->output_width) - left;
    jpeg_crop_scanline(jpeg, &left, &width);
    int mcu_width = (jpeg->num_components > 1 ? jpeg->max_h_samp_factor : 1) * DCTSIZE / shrink;
    if (!portable) take_over_entropy_decoding(decoder->entropy, jpeg, left / mcu_width, (left + width - 1) / mcu_width);

    size_t stride = (4 * (size_t)width + 31) / 32 * 32, height = rows->highest - rows->lowest;
    uint8_t *memory = reserve(&decoder->pixels, height * stride + 32 + ROW_PADDING);
    JSAMPROW *row_pointers = reserve(&decoder->row_pointers, height * sizeof(JSAMPROW));
    if (!memory || !row_pointers) return false;
    /* Aligned rows would make libjpeg-turbo write past the cache, and the resize reads them at once. */
    uint8_t *pixels = memory + (-(uintptr_t)memory & 15) + 4;
    for (size_t row = 0; row < height; row++) row_pointers[row] = pixels + row * stride;
    if (rows->lowest && jpeg_skip_scanlines(jpeg, rows->lowest) != (JDIMENSION)rows->lowest) return false;
    for (size_t done = 0, got; done < height; done += got)
        if (!(got = jpeg_read_scanlines(jpeg, row_pointers + done, height - done))) return false;
    return resample(pixels, stride, rows->lowest, left, rows, columns, planes, &decoder->blended, portable);
}

bool decode_jpeg(JpegDecoder *decoder, const uint8_t *data, size_t size, const View *view, bool bicubic, bool portable,
                 uint8_t *planes) {
    volatile bool decoded = false;
    /* A new libjpeg state for each image: a used one would lend its tables to a file that lacks its own. */
    decoder->jpeg = (struct jpeg_decompress_struct){.err = &decoder->errors};
    if (!setjmp(decoder->on_error)) {
        jpeg_create_decompress(&decoder->jpeg);
        decoder->jpeg.progress = &decoder->progress;
        decoded = decode(decoder, data, size, view, bicubic, portable, planes);
    }
    jpeg_destroy_decompress(&decoder->jpeg);
    return decoded;
}
