/* The record hot loops. None touches Python, so all run with the GIL released.
 *
 * They accept what is plainly intact and decline the rest. The Python path then has the last word
 * and words the error, which keeps the two paths equal. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "The C path needs a little-endian machine"
#endif

#define LIKELY(x) __builtin_expect(!!(x), 1)
#define INLINE static inline __attribute__((always_inline))

INLINE uint32_t load32(const uint8_t *p) {
    uint32_t v;
    memcpy(&v, p, 4);
    return v;
}
INLINE uint64_t load64(const uint8_t *p) {
    uint64_t v;
    memcpy(&v, p, 8);
    return v;
}

/* As in order/permutation.py. */
INLINE uint64_t mix(uint64_t x) {
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
    x = (x ^ x >> 27) * 0x94d049bb133111eb;
    return x ^ x >> 31;
}

INLINE uint64_t random_bits(uint64_t key, uint64_t counter) { return mix(key + (counter + 1) * 0x9e3779b97f4a7c15); }

/* Byte strings inside one buffer. */
typedef struct {
    const uint8_t *data;
    size_t size;
    const int64_t *starts, *sizes;
    size_t count;
} Spans;

/* crc32c.c */
const char *crc32c_init(void); /* Returns the name of the code that it chose. */
extern uint32_t (*crc32c)(const uint8_t *data, size_t size);
uint32_t crc32c_portable(const uint8_t *data, size_t size);

/* frames.c. The numbers match formats/container.py. */
enum { FRAMING_TFRECORD, FRAMING_MXNET, FRAMING_CHUNKED };
size_t walk_frames(int framing, const uint8_t *data, size_t size, uint64_t max_payload, int64_t *offsets,
                   size_t capacity, uint64_t *next);
size_t find_tfrecord_header(const uint8_t *data, size_t size); /* `size` if there is none. */
size_t unframe(const Spans *frames, const uint8_t *framings, const uint32_t *checksums, bool verify, int64_t *starts,
               int64_t *sizes);
void frame_tfrecords(const Spans *payloads, uint8_t *out);

/* highway.c */
void highway_init(void);
extern uint64_t (*highway_hash)(const uint8_t *data, size_t size);
uint64_t highway_hash_portable(const uint8_t *data, size_t size);

/* riegeli.c. The fields and numbers match compression/sections.py. */
typedef struct {
    int64_t codec, start, size, decoded;
} Section;
typedef struct {
    size_t stored, decoded;
} Joined;
enum { FATE_COPIED, FATE_JOINED, FATE_LEFT };
size_t open_chunks(const Spans *frames, const int64_t *offsets, const int64_t *counts, const int64_t *decoded,
                   bool verify, Section *sizes, Section *values);
Joined sort_sections(const uint8_t *data, const Section *sections, size_t count, uint8_t *out, size_t room,
                     uint8_t *joined, int64_t *starts, uint8_t *fates);

/* files.c. A row of the table in storage/pool.py. */
typedef struct {
    int64_t descriptor, address, size, mtime_ns, path_offset, wants_map, inode, ctime_ns;
} PooledFile;
typedef struct {
    PooledFile *files;
    const char *paths;
    int64_t *spare_descriptors;
    size_t file_count;
} FilePool;
size_t read_ranges(const FilePool *pool, const int64_t *files, const int64_t *offsets, const Spans *into, size_t known,
                   uint8_t *failed); /* `known` rows, which may go past `into`, can be prefetched. */
/* Queues all these reads with the disk, unless a few of them show that they are in the page cache. */
void announce_if_cold(const FilePool *pool, const int64_t *files, const int64_t *offsets, const int64_t *sizes,
                      size_t count);
/* Call it after reading. Sets `failed`, if given, for the rows of files that were written to since they were listed. */
bool are_unchanged(const FilePool *pool, const int64_t *files, size_t count, uint8_t *failed);
void release_files(PooledFile *files, size_t count, int64_t *spare_descriptors);
void guard_mapped_reads(void); /* Call with the GIL held, before read_ranges. */

/* words.c */
typedef struct {
    uint64_t hash, place;
} WordSlot; /* `place` counts from 1, and is 0 in an empty slot. */
typedef struct {
    uint64_t buckets, first_bucket; /* For words that have no slot. No buckets means that strings stay strings. */
    const WordSlot *slots;          /* A word is at `hash >> shift`, or after it with no empty slot between. */
    size_t slot_count;
    int shift;
    uint64_t reciprocal; /* UINT64_MAX / buckets */
} Words;
uint64_t fingerprint(const uint8_t *word, size_t size);
int64_t number_of_word(const Words *words, const uint8_t *word, size_t size);

/* parse.c. The numbers match payloads/stored.py and formats/container.py. */
enum { KIND_BYTES = 1, KIND_FLOAT, KIND_INT64 };
enum { CONTENT_EXAMPLE, CONTENT_MXNET_IMAGE, CONTENT_SAGEMAKER, CONTENT_INSIGHTFACE };
enum { COUNT_ABSENT = -1, COUNT_NO_KIND = -2 };
typedef struct {
    const uint8_t *key;
    size_t key_size;
    int kind;
    bool sequence;
    Words words;          /* Turns a bytes value into an int64. */
    int64_t width;        /* Values in every record, or -1 when that varies. */
    uint8_t *values;      /* NULL to count only. A bytes value is its (start, size) in the payloads. */
    int32_t *step_counts; /* Values in each step of a sequence. */
    size_t value_capacity, step_capacity;
    int32_t *counts; /* Per record: values, steps or COUNT_*. Under a width, only COUNT_* is written. */
    size_t value_total, step_total, missing;
} Column;
typedef struct Parser Parser;
Parser *new_parser(Column *columns, size_t column_count, bool no_other_keys); /* Release it with free(). */
/* `rows` has each payload's row in the columns. NULL counts from 0. */
bool parse_rows(Parser *parser, const Spans *payloads, const uint8_t *contents, const int64_t *rows);

/* Of a list of `length` integers, `take` from `skip` on go to `place`. */
typedef struct {
    int64_t length, skip, take, place;
} Slice;
/* For a parser of one int64 column, and Examples. */
bool parse_slices(Parser *parser, const Spans *payloads, const Slice *slices, int64_t *out);

/* pipeline.c: reading, checking and parsing in one go, for columns of numbers with a width. */
typedef struct {
    const int64_t *files, *offsets, *sizes, *rows;
    const uint8_t *framings, *contents;
    const uint32_t *checksums;
    size_t count;
} Places;
bool read_and_parse(const FilePool *pool, const Places *places, bool verify, Parser *parser);

static inline size_t item_size(int kind, size_t of_bytes) {
    return kind == KIND_INT64 ? 8 : kind == KIND_FLOAT ? 4 : of_bytes;
}

/* permute.c */
void feistel(int64_t *values, size_t count, uint64_t size, uint64_t high, uint64_t low, const uint64_t *keys,
             size_t rounds);

/* packing.c */
bool fit_rows(const int32_t *sizes, const int64_t *edges, size_t groups, int32_t width, const uint64_t *keys,
              int32_t *rows, int64_t *row_counts);
void number_segments(const int64_t *lengths, const int64_t *edges, size_t rows, size_t width, int64_t *positions,
                     int64_t *segments);
