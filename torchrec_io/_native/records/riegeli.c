/* The chunks of ArrayRecord files. formats/riegeli.py describes them. */
#include "records.h"

enum { BLOCK = 1 << 16, BLOCK_HEADER = 24, CHUNK_HEADER = 40 };
enum { ZSTD_RAW_BLOCK, ZSTD_RUN_BLOCK };

/* Returns how many bytes are left. */
static size_t drop_block_headers(uint8_t *frame, size_t size, uint64_t offset) {
    size_t kept = -offset % BLOCK;
    if (kept >= size) return size;
    for (size_t at = kept + BLOCK_HEADER; at < size; at += BLOCK) {
        size_t part = size - at < BLOCK - BLOCK_HEADER ? size - at : BLOCK - BLOCK_HEADER;
        memmove(frame + kept, frame + at, part);
        kept += part;
    }
    return kept;
}

INLINE bool take_varint(const uint8_t **at, const uint8_t *end, uint64_t *value) {
    *value = 0;
    for (int shift = 0; shift < 63 && *at < end; shift += 7) {
        uint8_t byte = *(*at)++;
        *value |= (uint64_t)(byte & 127) << shift;
        if (byte < 128) return true;
    }
    return false;
}

INLINE bool find_section(const uint8_t *base, const uint8_t *at, const uint8_t *end, int codec, Section *section) {
    uint64_t decoded = end - at;
    if (codec && !take_varint(&at, end, &decoded)) return false;
    *section = (Section){codec, at - base, end - at, decoded};
    return true;
}

static bool open_chunk(const uint8_t *base, const uint8_t *chunk, size_t size, uint64_t count, uint64_t decoded,
                       bool verify, Section *sizes, Section *values) {
    if (size < CHUNK_HEADER || load64(chunk) != highway_hash(chunk + 8, CHUNK_HEADER - 8)) return false;
    uint64_t stored = load64(chunk + 8), sizes_bytes;
    if (load64(chunk + 24) != (count << 8 | 'r') || load64(chunk + 32) != decoded) return false;
    if (!stored || stored > size - CHUNK_HEADER) return false;
    const uint8_t *at = chunk + CHUNK_HEADER, *end = at + stored;
    if (verify && load64(chunk + 16) != highway_hash(at, stored)) return false;
    int codec = *at++;
    if (codec && codec != 'z' && codec != 'b' && codec != 's') return false;
    if (!take_varint(&at, end, &sizes_bytes) || sizes_bytes > (uint64_t)(end - at)) return false;
    if (!find_section(base, at, at + sizes_bytes, codec, sizes) ||
        !find_section(base, at + sizes_bytes, end, codec, values))
        return false;
    return (uint64_t)values->decoded == decoded && (uint64_t)sizes->decoded >= count &&
           (uint64_t)sizes->decoded <= 9 * count;
}

size_t open_chunks(const Spans *frames, const int64_t *offsets, const int64_t *counts, const int64_t *decoded,
                   bool verify, Section *sizes, Section *values) {
    size_t declined = 0;
    for (size_t i = 0; i < frames->count; i++) {
        uint8_t *frame = (uint8_t *)frames->data + frames->starts[i];
        size_t size = drop_block_headers(frame, frames->sizes[i], offsets[i]);
        if (open_chunk(frames->data, frame, size, counts[i], decoded[i], verify, &sizes[i], &values[i])) continue;
        sizes[i] = values[i] = (Section){.codec = -1};
        declined++;
    }
    return declined;
}

typedef enum { ZSTD_OTHER, ZSTD_STORED, ZSTD_SIZED } ZstdKind;

/* STORED: one frame that compresses nothing; it is copied to `out`, if given. SIZED: one frame that states the right
 * size, which its decoder then enforces, so that it can be decoded in one call with others. */
static ZstdKind walk_zstd(const uint8_t *at, size_t size, uint64_t decoded, uint8_t *out) {
    const uint8_t *end = at + size;
    if (size < 6 || load32(at) != 0xfd2fb528 || at[4] & 0x1f) return ZSTD_OTHER; /* No checksum, and no dictionary. */
    size_t is_one_segment = at[4] >> 5 & 1, width = at[4] >> 6 ? 1u << (at[4] >> 6) : is_one_segment;
    at += 6 - is_one_segment;
    uint64_t stated = 0, copied = 0;
    if (width > (size_t)(end - at)) return ZSTD_OTHER;
    for (size_t i = 0; i < width; i++) stated |= (uint64_t)*at++ << 8 * i;
    if (width && stated + (width == 2 ? 256 : 0) != decoded) return ZSTD_OTHER;
    bool is_stored = true;
    for (bool is_last = false; !is_last;) {
        if (end - at < 3) return ZSTD_OTHER;
        uint32_t header = at[0] | at[1] << 8 | at[2] << 16, kind = header >> 1 & 3;
        size_t length = kind == ZSTD_RUN_BLOCK ? 1 : header >> 3;
        at += 3, is_last = header & 1;
        if (length > (size_t)(end - at)) return ZSTD_OTHER;
        is_stored &= kind == ZSTD_RAW_BLOCK && length <= decoded - copied;
        if (is_stored && out) memcpy(out + copied, at, length);
        copied += is_stored ? length : 0;
        at += length;
    }
    if (at != end) return ZSTD_OTHER;
    return is_stored && copied == decoded ? ZSTD_STORED : width && !is_stored ? ZSTD_SIZED : ZSTD_OTHER;
}

Joined sort_sections(const uint8_t *data, const Section *sections, size_t count, uint8_t *out, size_t room,
                     uint8_t *joined, int64_t *starts, uint8_t *fates) {
    Joined total = {0, 0};
    for (size_t i = 0; i < count; i++) {
        const Section *section = &sections[i];
        const uint8_t *stored = data + section->start;
        ZstdKind kind = section->codec == 'z' ? walk_zstd(stored, section->size, section->decoded, NULL) : ZSTD_OTHER;
        if (kind == ZSTD_SIZED) {
            memcpy(joined + total.stored, stored, section->size);
            starts[i] = total.decoded, fates[i] = FATE_JOINED;
            total.stored += section->size, total.decoded += section->decoded;
            continue;
        }
        starts[i] = room -= section->decoded;
        bool is_plain = section->codec <= 0 && section->size == section->decoded;
        if (is_plain) memcpy(out + room, stored, section->size);
        if (kind == ZSTD_STORED) walk_zstd(stored, section->size, section->decoded, out + room);
        fates[i] = is_plain || kind == ZSTD_STORED ? FATE_COPIED : FATE_LEFT;
    }
    return total;
}
