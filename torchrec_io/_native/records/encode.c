/* Columns into serialized Examples. Each is written back to front, so a length is known before it is needed. */
#include "encode.h"

enum { HEADS_PER_FEATURE = 5 };

INLINE uint8_t *prepend_varint(uint8_t *at, uint64_t value) {
    if (LIKELY(value < 0x80)) return *--at = value, at;
    uint8_t *start = at - (70 - __builtin_clzll(value)) / 7;
    for (uint8_t *byte = start; byte < at; byte++, value >>= 7) *byte = value | 0x80;
    at[-1] &= 0x7f;
    return start;
}

/* Without a branch on the length, which the values of a list would mispredict. It may spoil the 8 bytes before `at`. */
INLINE uint8_t *prepend_value(uint8_t *at, uint64_t value) {
    if (!LIKELY(value >> 56 == 0)) return prepend_varint(at, value);
    int bits = (70 - __builtin_clzll(value | 1)) / 7 * 8;
    value = (value & 0x000000000fffffff) | (value & 0x00fffffff0000000) << 4;
    value = (value & 0x00003fff00003fff) | (value & 0x0fffc0000fffc000) << 2;
    value = (value & 0x007f007f007f007f) | (value & 0x3f803f803f803f80) << 1;
    value = value << (64 - bits) | 0x0080808080808080;
    memcpy(at - 8, &value, 8);
    return at - bits / 8;
}

/* Makes at..end the content of a length-delimited field. */
INLINE uint8_t *wrap(uint8_t *at, const uint8_t *end, uint8_t tag) {
    at = prepend_varint(at, end - at);
    *--at = tag;
    return at;
}

INLINE uint8_t *prepend(uint8_t *at, const uint8_t *data, size_t size) { return memcpy(at - size, data, size); }

INLINE uint8_t *prepend_values(uint8_t *end, const SourceColumn *column, size_t row) {
    int64_t first = column->offsets[row], count = column->offsets[row + 1] - first;
    uint8_t *at = end;
    if (column->kind == KIND_INT64)
        for (int64_t i = first + count - 1; i >= first; i--) at = prepend_value(at, load64(column->values + 8 * i));
    else if (column->kind == KIND_FLOAT) at = prepend(at, column->values + 4 * first, 4 * count);
    else
        for (int64_t i = first + count - 1; i >= first; i--)
            at =
                wrap(prepend(at, column->values + column->edges[i], column->edges[i + 1] - column->edges[i]), at, 0x0a);
    if (count && column->kind != KIND_BYTES) at = wrap(at, end, 0x0a);
    return wrap(at, end, column->kind << 3 | 2);
}

static uint8_t *prepend_feature(uint8_t *end, const SourceColumn *column, size_t row) {
    uint8_t *value = wrap(column->nulls[row] ? end : prepend_values(end, column, row), end, 0x12);
    return wrap(wrap(prepend(value, column->key, column->key_size), value, 0x0a), end, 0x0a);
}

size_t encoded_size_bound(const SourceColumn *columns, size_t column_count, size_t rows) {
    size_t bound = rows * MAX_FIELD_HEAD;
    for (const SourceColumn *column = columns; column < columns + column_count; column++) {
        size_t item_size = column->kind == KIND_INT64 ? MAX_VARINT : column->kind == KIND_FLOAT ? 4 : MAX_FIELD_HEAD;
        if (column->kind == KIND_BYTES)
            bound += column->edges[column->offsets[rows]] - column->edges[column->offsets[0]];
        bound += rows * (column->key_size + HEADS_PER_FEATURE * MAX_FIELD_HEAD) +
                 item_size * (column->offsets[rows] - column->offsets[0]);
    }
    return bound;
}

void encode_examples(const SourceColumn *columns, size_t column_count, size_t rows, uint8_t *out, int64_t *starts,
                     int64_t *sizes) {
    uint8_t *at = out + encoded_size_bound(columns, column_count, rows);
    for (size_t row = rows; row--;) {
        uint8_t *end = at;
        for (size_t index = column_count; index--;) at = prepend_feature(at, &columns[index], row);
        at = wrap(at, end, 0x0a);
        starts[row] = at - out;
        sizes[row] = end - at;
    }
}

size_t encode_feature(const SourceColumn *column, uint8_t *out) {
    uint8_t *end = out + encoded_size_bound(column, 1, 1), *at = prepend_feature(end, column, 0);
    memmove(out, at, end - at);
    return end - at;
}

uint8_t *wrap_features(uint8_t *at, const uint8_t *end) { return wrap(at, end, 0x0a); }
