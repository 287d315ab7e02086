/* A bare C loop over a workload's bytes, as a yardstick: limit KIND SECONDS THREADS FILE...
 *
 * It prints records/s. For photos, libjpeg-turbo decodes a random-resized crop and nothing else. Otherwise each record
 * is taken at random from mapped files, checksummed, and its values are copied out, with no check of the encoding. */
#include <fcntl.h>
#include <math.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>

#include <jpeglib.h>

#include "records.h"

enum { OUTPUT_BYTES = 1 << 20 };
static const uint8_t **frames;
static size_t frame_count;
static double deadline;
static bool photos;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

INLINE uint64_t varint(const uint8_t **at) {
    uint64_t value = 0;
    for (int shift = 0;; shift += 7) {
        value |= (uint64_t)(**at & 127) << shift;
        if (*(*at)++ < 128) return value;
    }
}

INLINE size_t field_size(const uint8_t **at) { return ++*at, varint(at); }

static void decode_crop(const uint8_t *data, size_t size, unsigned short *seed, uint8_t *out) {
    struct jpeg_error_mgr errors;
    struct jpeg_decompress_struct jpeg = {.err = jpeg_std_error(&errors)};
    jpeg_create_decompress(&jpeg);
    jpeg_mem_src(&jpeg, data, size);
    jpeg_read_header(&jpeg, TRUE);
    JDIMENSION width, height;
    do {
        double area = (0.08 + 0.92 * erand48(seed)) * jpeg.image_width * jpeg.image_height;
        double aspect = pow(4. / 3, 2 * erand48(seed) - 1);
        width = sqrt(area * aspect), height = sqrt(area / aspect);
    } while (width > jpeg.image_width || height > jpeg.image_height);
    JDIMENSION left = erand48(seed) * (jpeg.image_width - width), top = erand48(seed) * (jpeg.image_height - height);
    jpeg_start_decompress(&jpeg);
    jpeg_crop_scanline(&jpeg, &left, &width);
    jpeg_skip_scanlines(&jpeg, top);
    while (jpeg.output_scanline < top + height) jpeg_read_scanlines(&jpeg, &out, 1);
    jpeg_destroy_decompress(&jpeg);
}

static void *work(void *counter) {
    unsigned short seed[3] = {(uintptr_t)counter};
    uint8_t *output = malloc(2 * OUTPUT_BYTES), *out = output;
    size_t done = 0;
    for (const uint8_t *next = frames[0]; done % 16 || now() < deadline; done++) {
        const uint8_t *frame = next, *at = frame + 12, *end = at + load64(frame);
        next = frames[nrand48(seed) % frame_count];
        for (int line = 0; line < 768; line += 64) __builtin_prefetch(next + line);
        *out++ = crc32c(frame, 8) ^ crc32c(at, end - at);
        for (field_size(&at); at < end;) {
            field_size(&at);
            size_t key_size = field_size(&at);
            at += key_size;
            field_size(&at);
            int kind = *at >> 3;
            field_size(&at);
            size_t size = field_size(&at);
            const uint8_t *stop = at + size;
            if (kind == KIND_FLOAT) out = (uint8_t *)(size == 4 ? memcpy(out, at, 4) : memcpy(out, at, size)) + size;
            if (kind == KIND_BYTES && photos) decode_crop(at, size, seed, output);
            for (uint64_t value; kind == KIND_INT64 && at < stop; out += 8) value = varint(&at), memcpy(out, &value, 8);
            at = stop;
        }
        __asm__ volatile("" : : "r"(output) : "memory");
        if (out > output + OUTPUT_BYTES) out = output;
    }
    *(size_t *)counter = done;
    return NULL;
}

int main(int count, char **arguments) {
    crc32c_init();
    photos = !strcmp(arguments[1], "photos");
    frames = malloc(sizeof *frames << 24);
    for (int i = 4; i < count; i++) {
        struct stat file;
        int descriptor = open(arguments[i], O_RDONLY);
        if (fstat(descriptor, &file)) return perror(arguments[i]), 1;
        const uint8_t *data = mmap(NULL, file.st_size, PROT_READ, MAP_SHARED | MAP_POPULATE, descriptor, 0);
        for (const uint8_t *at = data; at < data + file.st_size; at += load64(at) + 16) frames[frame_count++] = at;
    }
    int thread_count = atoi(arguments[3]);
    pthread_t threads[thread_count];
    size_t done[thread_count], total = 0;
    deadline = now() + atof(arguments[2]);
    for (int i = 0; i < thread_count; i++) pthread_create(&threads[i], NULL, work, &done[i]);
    for (int i = 0; i < thread_count; i++) pthread_join(threads[i], NULL), total += done[i];
    printf("%.0f\n", total / atof(arguments[2]));
}
