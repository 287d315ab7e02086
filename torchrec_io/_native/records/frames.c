/* The bytes that each container puts around a payload. */
#include "records.h"

static const struct {
    size_t header, footer;
} FRAME[] = {
    [FRAMING_TFRECORD] = {12, 4},
    [FRAMING_MXNET] = {8, 0},
    [FRAMING_CHUNKED] = {4, 0},
};

INLINE uint32_t masked_crc(const uint8_t *data, size_t size) {
    uint32_t crc = crc32c(data, size);
    return (crc >> 15 | crc << 17) + 0xa282ead8;
}

/* The payload length that a header states. UINT64_MAX for a bad header or an MXNet record in parts. */
INLINE uint64_t stated_length(int framing, const uint8_t *header) {
    switch (framing) {
    case FRAMING_TFRECORD: return masked_crc(header, 8) == load32(header + 8) ? load64(header) : UINT64_MAX;
    case FRAMING_MXNET:
        return load32(header) == 0xced7230a && !(load32(header + 4) >> 29) ? load32(header + 4) : UINT64_MAX;
    default: return load32(header);
    }
}

INLINE uint64_t frame_size(int framing, uint64_t length) {
    if (framing == FRAMING_MXNET) length = (length + 3) & ~3ull;
    return FRAME[framing].header + length + FRAME[framing].footer;
}

size_t walk_frames(int framing, const uint8_t *data, size_t size, uint64_t max_payload, int64_t *offsets,
                   size_t capacity, uint64_t *next) {
    size_t count = 0;
    uint64_t at = 0;
    while (count < capacity && at + FRAME[framing].header <= size) {
        uint64_t length = stated_length(framing, data + at);
        if (length > max_payload) break;
        offsets[count++] = at;
        at += frame_size(framing, length);
    }
    *next = at;
    return count;
}

size_t find_tfrecord_header(const uint8_t *data, size_t size) {
    for (size_t at = 0; at + FRAME[FRAMING_TFRECORD].header <= size; at++) {
        uint64_t rest = load64(data + at + 4); /* The length's upper half, and its checksum. */
        if (rest && !(uint32_t)rest && stated_length(FRAMING_TFRECORD, data + at) != UINT64_MAX) return at;
    }
    return size;
}

size_t unframe(const Spans *frames, const uint8_t *framings, const uint32_t *checksums, bool verify, int64_t *starts,
               int64_t *sizes) {
    size_t declined = 0;
    for (size_t i = 0; i < frames->count; i++) {
        int framing = framings[i];
        const uint8_t *frame = frames->data + frames->starts[i];
        uint64_t size = frames->sizes[i], header = FRAME[framing].header;
        uint64_t length = size >= header ? stated_length(framing, frame) : UINT64_MAX;
        /* In a plain file, a chunk's last frame runs on over the next chunk's header. */
        if (framing == FRAMING_CHUNKED && length <= size && size == length + 24 &&
            load32(frame + 4 + length) == 0x01020304)
            size -= 20;
        bool intact = length <= size && frame_size(framing, length) == size;
        if (intact && verify && framing == FRAMING_TFRECORD)
            intact = masked_crc(frame + header, length) == load32(frame + header + length);
        if (intact && verify && framing == FRAMING_CHUNKED) intact = checksums && crc32c(frame, size) == checksums[i];
        starts[i] = frames->starts[i] + (intact ? header : 0);
        sizes[i] = intact ? (int64_t)length : -1;
        declined += !intact;
    }
    return declined;
}

void frame_tfrecords(const Spans *payloads, uint8_t *out) {
    for (size_t i = 0; i < payloads->count; i++) {
        uint64_t length = payloads->sizes[i];
        memcpy(out, &length, 8);
        memcpy(out + 12, payloads->data + payloads->starts[i], length);
        uint32_t length_crc = masked_crc(out, 8), payload_crc = masked_crc(out + 12, length);
        memcpy(out + 8, &length_crc, 4);
        memcpy(out + 12 + length, &payload_crc, 4);
        out += length + 16;
    }
}
