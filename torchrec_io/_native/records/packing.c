/* The loops of order/packing.py and pipeline/derived/row_schema.py. A seed keeps its rows, so they agree for ever. */
#include <stdlib.h>

#include "records.h"

enum { SWAP_PASSES = 2, SWAP_REACH = 8, NONE = -1 };

/* The arrays of one group, with room for the largest. */
typedef struct {
    int32_t *by_size, *next_row, *load; /* For each item, or row. */
    int32_t *first_row;                 /* For each amount of room: the row that came to have it last. */
    uint64_t *has_row;                  /* A bit for each amount of room. */
} Shelves;

/* The items that have a size, the largest first. Returns how many. */
static size_t sort_by_size(const int32_t *sizes, size_t count, int32_t *by_size, int32_t *places) {
    int32_t largest = 0, total = 0;
    for (size_t item = 0; item < count; item++) largest = sizes[item] > largest ? sizes[item] : largest;
    memset(places, 0, (largest + 1) * sizeof *places);
    for (size_t item = 0; item < count; item++) places[sizes[item]]++;
    for (int32_t size = largest; size > 0; size--) {
        int32_t of_this_size = places[size];
        places[size] = total;
        total += of_this_size;
    }
    for (size_t item = 0; item < count; item++)
        if (sizes[item]) by_size[places[sizes[item]]++] = item;
    return total;
}

INLINE int32_t least_room_from(const uint64_t *has_row, int32_t size, int32_t words) {
    uint64_t bits = has_row[size / 64] & ~0ull << size % 64;
    int32_t word = size / 64;
    while (!bits && ++word < words) bits = has_row[word];
    return bits ? word * 64 + __builtin_ctzll(bits) : NONE;
}

static int32_t best_fit(const Shelves *shelves, const int32_t *sizes, size_t count, int32_t capacity, int32_t width,
                        int32_t *rows) {
    int32_t row_count = 0, words = width / 64 + 1;
    memset(shelves->has_row, 0, words * sizeof(uint64_t));
    for (size_t place = 0; place < count; place++) {
        int32_t item = shelves->by_size[place], size = sizes[item],
                room = least_room_from(shelves->has_row, size, words), row;
        if (room == NONE) {
            row = row_count++;
            room = capacity;
        } else {
            row = shelves->first_row[room];
            shelves->first_row[room] = shelves->next_row[row];
            shelves->has_row[room / 64] ^= (uint64_t)(shelves->next_row[row] == NONE) << room % 64;
        }
        rows[item] = row;
        room = room > size ? room - size : 0;
        shelves->next_row[row] = shelves->has_row[room / 64] >> room % 64 & 1 ? shelves->first_row[room] : NONE;
        shelves->first_row[room] = row;
        shelves->has_row[room / 64] |= 1ull << room % 64;
    }
    return row_count;
}

static void swap_at_random(const Shelves *shelves, const int32_t *sizes, size_t count, int32_t width, uint64_t key,
                           int32_t *rows) {
    int32_t *load = memset(shelves->load, 0, count * sizeof(int32_t));
    for (size_t place = 0; place < count; place++)
        load[rows[shelves->by_size[place]]] += sizes[shelves->by_size[place]];
    for (size_t turn = 0; turn < SWAP_PASSES * count; turn++) {
        size_t place = turn % count, other_place = place + random_bits(key, turn) % (SWAP_REACH + 1);
        if (other_place >= count) continue;
        int32_t item = shelves->by_size[place], other = shelves->by_size[other_place];
        int32_t row = rows[item], other_row = rows[other], gain = sizes[item] - sizes[other];
        if (load[other_row] + gain > width) continue;
        load[other_row] += gain;
        load[row] -= gain;
        rows[item] = other_row;
        rows[other] = row;
    }
}

bool fit_rows(const int32_t *sizes, const int64_t *edges, size_t groups, int32_t width, const uint64_t *keys,
              int32_t *rows, int64_t *row_counts) {
    size_t most = 1;
    for (size_t group = 0; group < groups; group++)
        if ((size_t)(edges[group + 1] - edges[group]) > most) most = edges[group + 1] - edges[group];
    uint64_t *memory = malloc((width / 64 + 1) * sizeof(uint64_t) + (3 * most + width + 1) * sizeof(int32_t));
    if (!memory) return false;
    int32_t *numbers = (int32_t *)(memory + width / 64 + 1);
    Shelves shelves = {numbers, numbers + most, numbers + 2 * most, numbers + 3 * most, memory};
    for (size_t group = 0; group < groups; group++) {
        const int32_t *own_sizes = sizes + edges[group];
        int32_t *own_rows = rows + edges[group];
        size_t count = sort_by_size(own_sizes, edges[group + 1] - edges[group], shelves.by_size, shelves.first_row);
        int64_t tight = best_fit(&shelves, own_sizes, count, width, width, own_rows);
        int64_t loose = best_fit(&shelves, own_sizes, count, width - width / 200, width, own_rows);
        row_counts[group] =
            loose <= tight + tight / 64 ? loose : best_fit(&shelves, own_sizes, count, width, width, own_rows);
        if (keys) swap_at_random(&shelves, own_sizes, count, width, keys[group], own_rows);
    }
    free(memory);
    return true;
}

void number_segments(const int64_t *lengths, const int64_t *edges, size_t rows, size_t width, int64_t *positions,
                     int64_t *segments) {
    for (size_t row = 0; row < rows; row++) {
        size_t at = row * width, end = at + width;
        for (int64_t segment = edges[row]; segment < edges[row + 1]; segment++) {
            size_t length = (uint64_t)lengths[segment] < end - at ? (size_t)lengths[segment] : end - at;
            int64_t id = segment - edges[row] + 1;
            for (size_t token = 0; token < length; token++) positions[at + token] = token;
            for (size_t token = 0; token < length; token++) segments[at + token] = id;
            at += length;
        }
        memset(positions + at, 0, (end - at) * sizeof(int64_t));
        memset(segments + at, 0, (end - at) * sizeof(int64_t));
    }
}
