/* Columns to serialized Examples. */
#pragma once
#include "records.h"

enum { MAX_VARINT = 10, MAX_FIELD_HEAD = 1 + MAX_VARINT };

typedef struct {
    const uint8_t *key;
    size_t key_size;
    int kind;
    const uint8_t *values;
    const int64_t *offsets; /* Row r holds values offsets[r]..offsets[r + 1]. */
    const uint8_t *nulls;   /* Set for a row that gets a feature with no kind. */
    const int64_t *edges;   /* For bytes: value i is values[edges[i]..edges[i + 1]]. */
} SourceColumn;
size_t encoded_size_bound(const SourceColumn *columns, size_t column_count, size_t rows);
void encode_examples(const SourceColumn *columns, size_t column_count, size_t rows, uint8_t *out, int64_t *starts,
                     int64_t *sizes);
/* Puts the map entry of a column of one row at `out`, which has room for its bound. Returns its size. */
size_t encode_feature(const SourceColumn *column, uint8_t *out);
/* Makes an Example of the entries at..end, which have MAX_FIELD_HEAD bytes of room before them. Returns its start. */
uint8_t *wrap_features(uint8_t *at, const uint8_t *end);
