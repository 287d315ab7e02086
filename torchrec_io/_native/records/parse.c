/* One pass over the protobuf wire format, straight into columns. */
#include <stdlib.h>

#include "records.h"

#ifdef __SSE2__
#include <emmintrin.h>
#endif

typedef struct {
    const uint8_t *at, *end;
} Bytes;

/* How every writer encodes an entry that holds one small number or word: nearly all of a table. */
typedef struct {
    uint64_t key_mask, key_start; /* Of the key's first eight bytes. */
    uint64_t value_head;          /* The six bytes between key and number, were the number's length zero. */
    uint32_t longest_value;
    uint32_t entry_head; /* The four before the key, less the entry's length. */
    int32_t follower;    /* The column that came next last time. Most writers keep their key order. */
} Shortcut;

static const uint8_t ALREADY_PUT[1];

struct Parser {
    Column *columns;
    size_t column_count;
    Bytes *found;   /* Per column: its Feature in this record, or NULL. */
    int32_t *slots; /* Hash table from key to column. */
    size_t slot_mask;
    Shortcut *shortcuts; /* Per column, and one more whose follower comes first. */
    const uint8_t *base, *limit;
    bool no_other_keys;
};

/* ---- wire format ---- */

INLINE bool read_varint(Bytes *in, uint64_t *value) {
    if (LIKELY(in->at < in->end && *in->at < 0x80)) return *value = *in->at++, true;
    uint64_t sum = 0;
    for (int shift = 0; shift < 64 && in->at < in->end; shift += 7) {
        uint64_t byte = *in->at++;
        sum |= (byte & 0x7f) << shift;
        if (byte < 0x80) return *value = sum, shift < 63 || byte < 2;
    }
    return false;
}

INLINE bool take(Bytes *in, uint64_t size, Bytes *out) {
    if (size > (uint64_t)(in->end - in->at)) return false;
    *out = (Bytes){in->at, in->at + size};
    in->at += size;
    return true;
}

INLINE bool read_delimited(Bytes *in, Bytes *out) {
    const uint8_t *start = in->at;
    uint64_t size;
    return read_varint(in, &size) && in->at - start <= 5 && take(in, size, out);
}

/* Skips an unknown field with a one-byte tag. Longer tags and groups are left to the Python path. */
static bool skip_field(Bytes *in, uint8_t tag) {
    Bytes skipped;
    uint64_t value;
    if (tag < 8 || tag >= 0x80) return false;
    switch (tag & 7) {
    case 0: return read_varint(in, &value);
    case 1: return take(in, 8, &skipped);
    case 2: return read_delimited(in, &skipped);
    case 5: return take(in, 4, &skipped);
    default: return false;
    }
}

/* The value of the varint whose bytes, and no others, are in `word`. */
INLINE uint64_t squeeze(uint64_t word) {
    word = (word & 0x007f007f007f007f) | (word & 0x7f007f007f007f00) >> 1;
    word = (word & 0x00003fff00003fff) | (word & 0x3fff00003fff0000) >> 2;
    return (word & 0x000000000fffffff) | (word & 0x0fffffff00000000) >> 4;
}

INLINE uint64_t varint_ends(uint64_t word) { return ~word & 0x8080808080808080; }

/* One bit for each of 64 bytes: set where a varint ends. */
INLINE uint64_t varint_ends_in_block(const uint8_t *block) {
    uint64_t ends = 0;
#ifdef __SSE2__
    for (int i = 0; i < 64; i += 16)
        ends |= (uint64_t)_mm_movemask_epi8(_mm_loadu_si128((const __m128i *)(block + i))) << i;
    return ~ends;
#else
    for (int i = 0; i < 64; i += 8) ends |= (varint_ends(load64(block + i)) * 0x0002040810204081 >> 56) << i;
    return ends;
#endif
}

/* ---- values ---- */

/* Where a Feature's values go. `out` is NULL when they are only counted. */
typedef struct {
    uint8_t *out;
    size_t count, capacity;
    const Words *words;
} Sink;

INLINE bool put(Sink *sink, const void *values, size_t count, size_t item_size) {
    if (sink->out) {
        if (count > sink->capacity - sink->count) return false;
        memcpy(sink->out + sink->count * item_size, values, count * item_size);
    }
    sink->count += count;
    return true;
}

INLINE bool put_bytes(const Parser *parser, Sink *sink, Bytes value) {
    if (sink->words) {
        int64_t number = sink->out ? number_of_word(sink->words, value.at, value.end - value.at) : 0;
        return put(sink, &number, 1, sizeof number);
    }
    int64_t span[2] = {value.at - parser->base, value.end - value.at};
    return put(sink, span, 1, sizeof span);
}

/* Whether no varint of a whole block has more than four bytes, as token ids have not. */
INLINE bool are_short(uint64_t ends) {
    uint64_t goes_on = ~ends;
    return !(goes_on & goes_on >> 1 & goes_on >> 2 & goes_on >> 3);
}

/* Returns the bytes that they took. */
INLINE size_t put_short_varints(const uint8_t *block, uint64_t ends, int64_t **out) {
    static const uint32_t PAYLOAD_BITS[] = {0x7f, 0x7f7f, 0x7f7f7f, 0x7f7f7f7f};
    uint32_t words[64];
    size_t start = 0, count = 0;
    for (; ends; ends &= ends - 1) {
        size_t last = __builtin_ctzll(ends);
        words[count++] = load32(block + start) & PAYLOAD_BITS[last - start];
        start = last + 1;
    }
    for (size_t i = 0; i < count; i++) { /* Apart, so that compilers vectorize it. */
        uint32_t word = (words[i] & 0x007f007f) | (words[i] & 0x7f007f00) >> 1;
        (*out)[i] = (word & 0x3fff) | (word & 0x3fff0000) >> 2;
    }
    *out += count;
    return start;
}

static bool put_packed_varints(const Parser *parser, Sink *sink, Bytes in) {
    if (!sink->out) { /* The filling pass checks them. */
        for (; in.at < in.end; in.at++) sink->count += *in.at < 0x80;
        return true;
    }
    int64_t *out = (int64_t *)sink->out + sink->count, *full = (int64_t *)sink->out + sink->capacity;
    while (in.at < in.end) {
        /* Find all the ends in a block first, so that no value waits for the length of the one before it. */
        if (parser->limit - in.at >= 72) {
            const uint8_t *block = in.at;
            uint64_t ends = varint_ends_in_block(block);
            if (in.end - block < 64) ends &= (1ull << (in.end - block)) - 1;
            if (full - out >= 64 && are_short(ends)) {
                in.at += put_short_varints(block, ends, &out);
                if (in.at > block) continue;
            }
            for (; ends && out < full; ends &= ends - 1) {
                uint64_t word = load64(in.at), stops = varint_ends(word);
                if (!stops) break;
                *out++ = squeeze(word & (stops ^ (stops - 1)));
                in.at = block + __builtin_ctzll(ends) + 1;
            }
            if (in.at > block) continue;
        }
        uint64_t value;
        if (out == full || !read_varint(&in, &value)) return false;
        *out++ = value;
    }
    sink->count = out - (int64_t *)sink->out;
    return true;
}

/* The labels of MXNet and SageMaker are floats even when they are classes. */
static bool put_floats_as(int kind, Sink *sink, Bytes in) {
    if ((in.end - in.at) % 4) return false;
    if (kind == KIND_FLOAT) return put(sink, in.at, (in.end - in.at) / 4, 4);
    for (; kind == KIND_INT64 && in.at < in.end; in.at += 4) {
        float value;
        memcpy(&value, in.at, 4);
        if (!(value > -0x1p63f && value < 0x1p63f)) return false;
        int64_t whole = (int64_t)value;
        if ((float)whole != value || !put(sink, &whole, 1, 8)) return false;
    }
    return kind == KIND_INT64;
}

/* Integers that are read as words count as their decimal digits. */
static bool put_digits(Sink *sink, Bytes feature) {
    Bytes list, packed;
    if (!read_delimited(&feature, &list) || feature.at != feature.end) return false;
    if (list.at == list.end) return true;
    if (*list.at++ != 0x0a || !read_delimited(&list, &packed) || list.at != list.end) return false;
    while (packed.at < packed.end) {
        uint64_t value;
        uint8_t digits[32] = {0}, *end = digits + 20, *start = end;
        if (!read_varint(&packed, &value)) return false;
        uint64_t rest = (int64_t)value < 0 ? -value : value;
        do *--start = '0' + rest % 10;
        while (rest /= 10);
        if ((int64_t)value < 0) *--start = '-';
        int64_t number = number_of_word(sink->words, start, end - start);
        if (!put(sink, &number, 1, sizeof number)) return false;
    }
    return true;
}

static bool put_feature(const Parser *parser, int kind, Sink *sink, Bytes feature) {
    if (sink->words && feature.at < feature.end && *feature.at == (KIND_INT64 << 3 | 2))
        return put_digits(sink, (Bytes){feature.at + 1, feature.end});
    while (feature.at < feature.end) {
        Bytes list, item;
        uint64_t value;
        if (*feature.at++ != (kind << 3 | 2) || !read_delimited(&feature, &list)) return false;
        while (list.at < list.end) {
            uint8_t tag = *list.at++;
            bool intact;
            if (tag == 0x0a)
                intact =
                    read_delimited(&list, &item) && (kind == KIND_BYTES   ? put_bytes(parser, sink, item)
                                                     : kind == KIND_FLOAT ? put_floats_as(kind, sink, item)
                                                                          : put_packed_varints(parser, sink, item));
            else if (tag == 0x0d && kind == KIND_FLOAT) intact = take(&list, 4, &item) && put(sink, item.at, 1, 4);
            else if (tag == 0x08 && kind == KIND_INT64) intact = read_varint(&list, &value) && put(sink, &value, 1, 8);
            else intact = skip_field(&list, tag);
            if (!intact) return false;
        }
    }
    return true;
}

/* ---- columns ---- */

INLINE size_t item_size_of(const Column *column) {
    return column->kind == KIND_FLOAT ? 4 : column->kind == KIND_BYTES && !column->words.buckets ? 16 : 8;
}

INLINE Sink open_sink(const Column *column, size_t row) {
    const Words *words = column->words.buckets ? &column->words : NULL;
    if (!column->values) return (Sink){.words = words};
    size_t item_size = item_size_of(column);
    if (column->width >= 0) return (Sink){column->values + row * column->width * item_size, 0, column->width, words};
    return (Sink){column->values + column->value_total * item_size, 0, column->value_capacity - column->value_total,
                  words};
}

INLINE bool close_sink(Column *column, size_t row, const Sink *sink) {
    if (column->width >= 0) return sink->count == (size_t)column->width;
    column->counts[row] = sink->count;
    column->value_total += sink->count;
    return true;
}

static bool put_steps(const Parser *parser, Column *column, size_t row, Bytes steps) {
    size_t first_step = column->step_total;
    while (steps.at < steps.end) {
        Bytes feature;
        Sink sink = open_sink(column, row);
        if (*steps.at++ != 0x0a || !read_delimited(&steps, &feature) ||
            !put_feature(parser, column->kind, &sink, feature))
            return false;
        if (column->values) {
            if (column->step_total == column->step_capacity) return false;
            column->step_counts[column->step_total] = sink.count;
        }
        column->step_total++;
        column->value_total += sink.count;
    }
    column->counts[row] = column->step_total - first_step;
    return true;
}

INLINE void mark_missing(Column *column, size_t row, int32_t why) {
    column->counts[row] = why;
    column->missing++;
    size_t size = column->width > 0 ? column->width * item_size_of(column) : 0;
    if (size == 8) memset(column->values + row * 8, 0, 8); /* The usual size, with no call. */
    else if (size) memset(column->values + row * size, 0, size);
}

INLINE size_t hash_key(Bytes key, bool sequence) {
    uint64_t hash = (key.end - key.at) * 2 + sequence;
    for (; key.end - key.at >= 8; key.at += 8) hash = ((hash ^ load64(key.at)) * 0x9e3779b97f4a7c15) ^ hash >> 29;
    for (; key.at < key.end; key.at++) hash = hash << 8 ^ hash >> 56 ^ *key.at;
    return (hash ^ hash >> 32) * 0x9e3779b97f4a7c15 >> 32;
}

/* Column keys are padded, so eight bytes of one can always be loaded. */
INLINE bool has_key(const Parser *parser, const Column *column, Bytes key, bool sequence) {
    size_t size = key.end - key.at;
    if (size != column->key_size || sequence != column->sequence) return false;
    if (size - 1 < 8 && parser->limit - key.at >= 8)
        return !((load64(key.at) ^ load64(column->key)) << (64 - 8 * size));
    return memcmp(key.at, column->key, size) == 0;
}

static int32_t find_column(const Parser *parser, Bytes key, bool sequence) {
    for (size_t slot = hash_key(key, sequence);; slot++) {
        int32_t index = parser->slots[slot & parser->slot_mask];
        if (index < 0 || has_key(parser, &parser->columns[index], key, sequence)) return index;
    }
}

static bool split_unusual_entry(Bytes entry, Bytes *key, Bytes *value) {
    bool has_value = false;
    *key = *value = (Bytes){entry.at, entry.at};
    while (entry.at < entry.end) {
        uint8_t tag = *entry.at++;
        if (tag == 0x12 && has_value) return false;
        has_value |= tag == 0x12;
        if (!(tag == 0x0a   ? read_delimited(&entry, key)
              : tag == 0x12 ? read_delimited(&entry, value)
                            : skip_field(&entry, tag)))
            return false;
    }
    return true;
}

INLINE bool split_entry(Bytes entry, Bytes *key, Bytes *value) {
    const uint8_t *at = entry.at;
    size_t size = entry.end - at;
    if (LIKELY(size >= 4 && size < 128 && at[0] == 0x0a && at[1] <= size - 4 && at[2 + at[1]] == 0x12 &&
               at[3 + at[1]] == size - 4 - at[1])) {
        *key = (Bytes){at + 2, at + 2 + at[1]};
        *value = (Bytes){key->end + 2, entry.end};
        return true;
    }
    Bytes unusual_key, unusual_value; /* Locals, so that the caller's pair can stay in registers. */
    bool intact = split_unusual_entry(entry, &unusual_key, &unusual_value);
    *key = unusual_key, *value = unusual_value;
    return intact;
}

INLINE bool put_scalar(const Parser *parser, int32_t index, size_t row, Bytes *map) {
    const Column *column = &parser->columns[index];
    const Shortcut *shortcut = &parser->shortcuts[index];
    const uint8_t *at = map->at;
    size_t key_size = column->key_size;
    if ((size_t)(parser->limit - at) < key_size + 18 || (load32(at) & 0xffff80ff) != shortcut->entry_head) return false;
    size_t entry_size = at[1] + 2, size = entry_size - key_size - 10;
    if (size - 1 >= shortcut->longest_value || entry_size > (size_t)(map->end - at) ||
        (load64(at + 4) & shortcut->key_mask) != shortcut->key_start ||
        load64(at + 4 + key_size) << 16 != (shortcut->value_head + size * 0x010001000100) << 16 ||
        (key_size > 8 && memcmp(at + 12, column->key + 8, key_size - 8)))
        return false;
    uint64_t word = load64(at + 10 + key_size), stops = varint_ends(word);
    if (column->kind == KIND_FLOAT) {
        if (size != 4) return false;
        memcpy(column->values + 4 * row, &word, 4);
    } else if (column->kind == KIND_BYTES) {
        ((int64_t *)column->values)[row] = number_of_word(&column->words, at + 10 + key_size, size);
    } else {
        if ((stops & -stops) != 1ull << (8 * size - 1)) return false;
        ((int64_t *)column->values)[row] = squeeze(word & (stops ^ (stops - 1)));
    }
    parser->found[index].at = ALREADY_PUT;
    map->at += entry_size;
    return true;
}

INLINE bool find_features(const Parser *parser, size_t row, Bytes map, bool sequence) {
    int32_t *guess = &parser->shortcuts[parser->column_count].follower;
    while (map.at < map.end) {
        int32_t index = *guess;
        if (LIKELY(index >= 0 && !sequence && put_scalar(parser, index, row, &map))) {
            guess = &parser->shortcuts[index].follower;
            continue;
        }
        /* Where a feature is merely left out, the guess stays for the next record. */
        int32_t after = index >= 0 ? parser->shortcuts[index].follower : -1;
        if (after >= 0 && !sequence && put_scalar(parser, after, row, &map)) {
            guess = &parser->shortcuts[after].follower;
            continue;
        }
        Bytes entry, key, value;
        if (*map.at++ != 0x0a || !read_delimited(&map, &entry) || !split_entry(entry, &key, &value)) return false;
        /* In a list of Examples, each one's features pass for a name with no value. */
        if (value.at == value.end && key.at < key.end && (*key.at == 0x0a || *key.at == 0x12)) return false;
        if (index < 0 || !has_key(parser, &parser->columns[index], key, sequence)) {
            index = find_column(parser, key, sequence);
            if (index < 0 && parser->no_other_keys) return false;
            if (index < 0) continue;
            *guess = index;
        }
        parser->found[index] = value;
        guess = &parser->shortcuts[index].follower;
    }
    return true;
}

static bool parse_example(const Parser *shared, size_t row, Bytes payload) {
    const Parser local = *shared, *parser = &local; /* A copy that stores to the columns cannot alias. */
    while (payload.at < payload.end) {
        Bytes map;
        const uint8_t *start = payload.at;
        uint8_t tag = *payload.at++;
        if ((tag != 0x0a && tag != 0x12) || !read_delimited(&payload, &map)) return false;
        if (map.at == map.end && map.end != start + 2)
            return false; /* No writer of Examples stores nothing at length. */
        if (!find_features(parser, row, map, tag == 0x12)) return false;
    }
    for (size_t index = 0; index < parser->column_count; index++) {
        Column *column = &parser->columns[index];
        Bytes feature = parser->found[index];
        parser->found[index].at = NULL;
        if (LIKELY(feature.at == ALREADY_PUT)) continue;
        if (!feature.at) {
            mark_missing(column, row, COUNT_ABSENT);
        } else if (column->sequence) {
            if (!put_steps(shared, column, row, feature)) return false;
        } else if (feature.at == feature.end) {
            mark_missing(column, row, COUNT_NO_KIND);
        } else {
            Sink sink = open_sink(column, row);
            if (!put_feature(shared, column->kind, &sink, feature) || !close_sink(column, row, &sink)) return false;
        }
    }
    return true;
}

INLINE bool is_text(Bytes bytes, const char *text) {
    return (size_t)(bytes.end - bytes.at) == strlen(text) && memcmp(bytes.at, text, strlen(text)) == 0;
}

INLINE bool is_named(const Column *column, const char *name) {
    return !column->sequence && is_text((Bytes){column->key, column->key + column->key_size}, name);
}

static bool parse_mxnet_image(const Parser *parser, size_t row, Bytes payload, bool first_label_only) {
    Bytes header, labels;
    if (!take(&payload, 24, &header) || !take(&payload, 4ull * load32(header.at), &labels)) return false;
    if (labels.at == labels.end) labels = (Bytes){header.at + 4, header.at + 8};
    if (first_label_only) labels.end = labels.at + 4;
    if (parser->no_other_keys && parser->column_count != 3) return false;
    for (Column *column = parser->columns; column < parser->columns + parser->column_count; column++) {
        Sink sink = open_sink(column, row);
        bool intact = is_named(column, "image") ? column->kind == KIND_BYTES && put_bytes(parser, &sink, payload)
                      : is_named(column, "label")
                          ? put_floats_as(column->kind, &sink, labels)
                          : is_named(column, "id") && column->kind == KIND_INT64 && put(&sink, header.at + 8, 1, 8);
        if (!intact || !close_sink(column, row, &sink)) return false;
    }
    return true;
}

/* Takes the whole of `message` if it is a single field with this tag. */
INLINE bool only_field(Bytes message, uint8_t tag, Bytes *out) {
    return message.at < message.end && *message.at++ == tag && read_delimited(&message, out) &&
           message.at == message.end;
}

/* Dense float32 rows as the SageMaker SDK writes them. */
static bool parse_sagemaker(const Parser *parser, size_t row, Bytes payload) {
    Bytes floats[2] = {0};
    while (payload.at < payload.end) {
        Bytes entry, key, value, tensor;
        uint8_t tag = *payload.at++;
        if ((tag != 0x0a && tag != 0x12) || !read_delimited(&payload, &entry) || !split_entry(entry, &key, &value) ||
            !is_text(key, "values") || !only_field(value, 0x12, &tensor) ||
            !only_field(tensor, 0x0a, &floats[tag == 0x12]))
            return false;
    }
    if (parser->no_other_keys && parser->column_count != (size_t)!!floats[0].at + !!floats[1].at) return false;
    for (Column *column = parser->columns; column < parser->columns + parser->column_count; column++) {
        Sink sink = open_sink(column, row);
        Bytes values = is_named(column, "features") ? floats[0] : is_named(column, "label") ? floats[1] : (Bytes){0};
        if (!values.at || !put_floats_as(column->kind, &sink, values) || !close_sink(column, row, &sink)) return false;
    }
    return true;
}

/* A table has more columns than the processor follows by itself. */
INLINE void prefetch_cells(const Parser *parser, size_t row) {
    for (const Column *column = parser->columns; column < parser->columns + parser->column_count; column++)
        if (column->width == 1)
            __builtin_prefetch((const void *)((uintptr_t)column->values + row * item_size_of(column)), 1);
}

bool parse_rows(Parser *parser, const Spans *payloads, const uint8_t *contents, const int64_t *rows) {
    parser->base = payloads->data, parser->limit = payloads->data + payloads->size;
    for (size_t i = 0; i < payloads->count; i++) {
        size_t row = rows ? (size_t)rows[i] : i;
        /* Payloads of a shuffle window lie far apart. */
        for (int64_t at = 0;
             payloads->size > 1 << 20 && i + 3 < payloads->count && at < payloads->sizes[i + 3] + 63 && at < 1024;
             at += 64)
            __builtin_prefetch((const void *)((uintptr_t)payloads->data + payloads->starts[i + 3] + at));
        if (row % 8 == 0) prefetch_cells(parser, row + 16);
        Bytes payload = {payloads->data + payloads->starts[i],
                         payloads->data + payloads->starts[i] + payloads->sizes[i]};
        if (payloads->sizes[i] > INT32_MAX) return false;
        if (!(contents[i] == CONTENT_EXAMPLE ? parse_example(parser, row, payload)
              : contents[i] == CONTENT_SAGEMAKER
                  ? parse_sagemaker(parser, row, payload)
                  : parse_mxnet_image(parser, row, payload, contents[i] == CONTENT_INSIGHTFACE)))
            return false;
    }
    return true;
}

/* Moves past up to `count` varints. Returns how many there were. */
static int64_t skip_varints(Bytes *in, int64_t count) {
    int64_t skipped = 0;
    for (; count - skipped > 64 && in->end - in->at >= 64; in->at += 64)
        skipped += __builtin_popcountll(varint_ends_in_block(in->at));
    for (; count - skipped > 8 && in->end - in->at >= 8; in->at += 8)
        skipped += (varint_ends(load64(in->at)) >> 7) * 0x0101010101010101 >> 56;
    for (; skipped < count && in->at < in->end; in->at++) skipped += *in->at < 0x80;
    return skipped;
}

static bool put_slice(const Parser *parser, Bytes feature, const Slice *slice, int64_t *out) {
    Bytes list, packed;
    if (!feature.at || !only_field(feature, KIND_INT64 << 3 | 2, &list)) return false;
    if (!slice->length) return list.at == list.end;
    if (!only_field(list, 0x0a, &packed) || skip_varints(&packed, slice->skip) != slice->skip) return false;
    Bytes wanted = packed;
    if (slice->skip + slice->take < slice->length) {
        skip_varints(&packed, slice->take);
        wanted.end = packed.at;
    }
    Sink sink = {(uint8_t *)(out + slice->place), 0, slice->take, NULL};
    return put_packed_varints(parser, &sink, wanted) && sink.count == (size_t)slice->take;
}

bool parse_slices(Parser *parser, const Spans *payloads, const Slice *slices, int64_t *out) {
    parser->base = payloads->data, parser->limit = payloads->data + payloads->size;
    for (size_t i = 0; i < payloads->count; i++) {
        Bytes payload = {payloads->data + payloads->starts[i],
                         payloads->data + payloads->starts[i] + payloads->sizes[i]},
              map;
        parser->found[0].at = NULL;
        if (!only_field(payload, 0x0a, &map) || !find_features(parser, 0, map, false) ||
            !put_slice(parser, parser->found[0], &slices[i], out))
            return false;
    }
    return true;
}

static Shortcut shortcut_for(const Column *column) {
    Shortcut shortcut = {.follower = -1, .entry_head = 0x8000}; /* Matches nothing. */
    if (column->width != 1 || (column->kind == KIND_BYTES && !column->words.buckets) || column->key_size > 100)
        return shortcut;
    shortcut.longest_value = column->kind == KIND_BYTES ? 120 : 8;
    shortcut.key_mask = column->key_size < 8 ? (1ull << 8 * column->key_size) - 1 : ~0ull;
    shortcut.key_start = load64(column->key) & shortcut.key_mask;
    shortcut.entry_head = 0x0a | 0x0a << 16 | column->key_size << 24;
    shortcut.value_head = 0x12 | 4 << 8 | (column->kind << 3 | 2) << 16 | 2 << 24 | 0x0aull << 32;
    return shortcut;
}

Parser *new_parser(Column *columns, size_t column_count, bool no_other_keys) {
    size_t slot_count = 16;
    while (slot_count < 4 * column_count) slot_count *= 2;
    Parser *parser = calloc(1, sizeof(Parser) + (column_count + 1) * (sizeof(Bytes) + sizeof(Shortcut)) +
                                   slot_count * sizeof(int32_t));
    if (!parser) return NULL;
    *parser = (Parser){
        .columns = columns, .column_count = column_count, .slot_mask = slot_count - 1, .no_other_keys = no_other_keys};
    parser->found = (Bytes *)(parser + 1);
    parser->shortcuts = (Shortcut *)(parser->found + column_count + 1);
    parser->slots = memset(parser->shortcuts + column_count + 1, -1, slot_count * sizeof(int32_t));
    parser->shortcuts[column_count].follower = -1;
    for (size_t index = 0; index < column_count; index++) {
        const Column *column = &columns[index];
        size_t slot = hash_key((Bytes){column->key, column->key + column->key_size}, column->sequence);
        while (parser->slots[slot & parser->slot_mask] >= 0) slot++;
        parser->slots[slot & parser->slot_mask] = index;
        parser->shortcuts[index] = shortcut_for(column);
    }
    return parser;
}
