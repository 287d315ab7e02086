/* Takes a few records at a time from their files to their columns, so that their bytes never leave the cache. */
#include <stdlib.h>

#include "records.h"

enum { MOST_ROWS = 64, STEP_BYTES = 24 << 10, SLACK = 128 };

bool read_and_parse(const FilePool *pool, const Places *places, bool verify, Parser *parser) {
    int64_t largest = STEP_BYTES, frame_starts[MOST_ROWS], starts[MOST_ROWS], sizes[MOST_ROWS];
    uint8_t failed[MOST_ROWS];
    for (size_t row = 0; row < places->count; row++)
        largest = places->sizes[row] > largest ? places->sizes[row] : largest;
    uint8_t *buffer = calloc(largest + SLACK, 1);
    bool intact = buffer;
    announce_if_cold(pool, places->files, places->offsets, places->sizes, places->count);
    for (size_t row = 0, count; intact && row < places->count; row += count) {
        int64_t used = 0;
        for (count = 0; count < MOST_ROWS && row + count < places->count; used += places->sizes[row + count++]) {
            if (count && used + places->sizes[row + count] > STEP_BYTES) break;
            frame_starts[count] = used;
        }
        Spans frames = {buffer, used + SLACK, frame_starts, places->sizes + row, count};
        Spans payloads = {buffer, used + SLACK, starts, sizes, count};
        intact = !read_ranges(pool, places->files + row, places->offsets + row, &frames, places->count - row, failed) &&
                 !unframe(&frames, places->framings + row, places->checksums ? places->checksums + row : NULL, verify,
                          starts, sizes) &&
                 parse_rows(parser, &payloads, places->contents + row, places->rows + row);
    }
    free(buffer);
    return intact && are_unchanged(pool, places->files, places->count, NULL);
}
