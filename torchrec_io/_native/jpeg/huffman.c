/* Entropy decoding of baseline JPEGs, in place of libjpeg-turbo's own.
 *
 * It is most of a decoder's time, and a crop cannot avoid it: where a block starts is known only from the one
 * before. So blocks outside the crop are stepped over, several symbols at a time and with no values worked out;
 * restart intervals outside it are not read at all; and blocks inside it take two coefficients for each look-up.
 * The coefficients are exactly libjpeg's. */
#include <stdatomic.h>

#include "jpeg.h"

enum { PEEK = 10, LOOKUPS = 1 << PEEK, LARGEST_MAGNITUDE = 11, BLOCK_END = 64, NEVER = 127 };
enum { STREAM_PADDING = 4096 };   /* More than one MCU can take, so that the end is checked once for each. */
enum { SMALLEST_STREAM = 12000 }; /* Below this, making the tables costs more than they save. */

typedef struct {
    uint8_t length, symbol;
} Code;
/* `reach` is the furthest place in the block, from the current one, at which a symbol of the entry counts. */
typedef struct {
    uint8_t bits, reach, advance, unused;
} Step;
typedef struct {
    uint8_t bits, reach, advance, first_place;
    int16_t first_value;
    uint16_t last_mask;
} Pair;

typedef struct {
    uint8_t counts[17], symbols[256];
    bool made;
    Code codes[LOOKUPS];
    int32_t limits[17], symbol_offsets[17];
} Codes;
typedef struct {
    Codes codes;
    Step steps[LOOKUPS];
    Pair pairs[LOOKUPS];
} AcTable;

typedef struct {
    const uint8_t *next;
    uint64_t bits;
    unsigned count;
} BitReader;

struct EntropyDecoder {
    Codes dc[NUM_HUFF_TBLS];
    AcTable ac[NUM_HUFF_TBLS];
    Scratch stream, interval_starts;
    size_t interval_count, interval, left_in_interval, interval_size;
    const uint8_t *interval_end;
    size_t deferred; /* MCUs outside the crop that the reader has yet to step over. */
    BitReader reader;
    int predictions[MAX_COMPS_IN_SCAN];
    int column, first_column, last_column;
};

/* The start of libjpeg's jpeg_entropy_decoder, the same in every release since 1998. self_check.c tries it. */
typedef struct {
    void (*start_pass)(j_decompress_ptr);
    boolean (*decode_mcu)(j_decompress_ptr, JBLOCKROW *);
} EntropyMethods;

static const uint8_t ZIGZAG[64] = {
    0,  1,  8,  16, 9,  2,  3,  10, 17, 24, 32, 25, 18, 11, 4,  5,  12, 19, 26, 33, 40, 48,
    41, 34, 27, 20, 13, 6,  7,  14, 21, 28, 35, 42, 49, 56, 57, 50, 43, 36, 29, 22, 15, 23,
    30, 37, 44, 51, 58, 59, 52, 45, 38, 31, 39, 46, 53, 60, 61, 54, 47, 55, 62, 63,
};

static atomic_size_t decodes;

size_t entropy_decodes(void) { return decodes; }

EntropyDecoder *new_entropy_decoder(void) { return calloc(1, sizeof(EntropyDecoder)); }

void free_entropy_decoder(EntropyDecoder *decoder) {
    if (decoder) free(decoder->stream.data), free(decoder->interval_starts.data);
    free(decoder);
}

/* ---- tables ---- */

INLINE int signed_value(unsigned bits, int size) {
    return bits >> (size - 1) ? (int)bits : (int)bits - (1 << size) + 1;
}

INLINE bool ends_block(uint8_t symbol) { return !(symbol & 15) && symbol != 0xf0; }

static bool is_current(const Codes *codes, const JHUFF_TBL *table) {
    return codes->made && !memcmp(codes->counts + 1, table->bits + 1, 16) &&
           !memcmp(codes->symbols, table->huffval, 256);
}

static bool make_codes(Codes *codes, const JHUFF_TBL *table, uint8_t size_mask) {
    codes->made = false;
    memcpy(codes->counts, table->bits, 17), memcpy(codes->symbols, table->huffval, 256);
    memset(codes->codes, 0, sizeof codes->codes);
    for (int length = 1, code = 0, index = 0; length <= 16; length++, code *= 2) {
        codes->symbol_offsets[length] = index - code;
        for (int i = 0; i < table->bits[length]; i++, code++, index++) {
            if (index > 255 || code >> length || (table->huffval[index] & size_mask) > LARGEST_MAGNITUDE) return false;
            for (int rest = 0; length <= PEEK && rest < 1 << (PEEK - length); rest++)
                codes->codes[code << (PEEK - length) | rest] = (Code){length, table->huffval[index]};
        }
        codes->limits[length] = code;
    }
    return codes->made = true;
}

static void make_shortcuts(AcTable *table) {
    for (unsigned peeked = 0; peeked < LOOKUPS; peeked++) {
        Step step = {.reach = NEVER};
        Pair pair = {.reach = NEVER};
        for (int symbols = 0; step.bits < PEEK && step.advance < 32; symbols++) {
            Code code = table->codes.codes[peeked << step.bits & (LOOKUPS - 1)];
            if (!code.length || step.bits + code.length > PEEK) break;
            int size = code.symbol & 15, run = ends_block(code.symbol) ? 0 : code.symbol >> 4;
            step.bits += code.length + size;
            step.reach = step.advance + run;
            step.advance = ends_block(code.symbol) ? BLOCK_END : step.reach + 1;
            if (symbols == 0) {
                int value = size && step.bits <= PEEK
                                ? signed_value(peeked >> (PEEK - step.bits) & ((1 << size) - 1), size)
                                : 0;
                pair = (Pair){.first_place = step.reach, .first_value = value};
            }
            /* The last value lands at `reach`, over the first if they are the same. Its bits may lie past the peek. */
            if (symbols < 2)
                pair = (Pair){step.bits, step.reach, step.advance, pair.first_place, pair.first_value, (1 << size) - 1};
        }
        table->steps[peeked] = step, table->pairs[peeked] = pair;
    }
}

static bool make_tables(EntropyDecoder *decoder, j_decompress_ptr jpeg) {
    for (int i = 0; i < jpeg->comps_in_scan; i++) {
        unsigned dc = jpeg->cur_comp_info[i]->dc_tbl_no, ac = jpeg->cur_comp_info[i]->ac_tbl_no;
        if (dc >= NUM_HUFF_TBLS || ac >= NUM_HUFF_TBLS) return false;
        const JHUFF_TBL *dc_table = jpeg->dc_huff_tbl_ptrs[dc], *ac_table = jpeg->ac_huff_tbl_ptrs[ac];
        if (!dc_table || !ac_table) return false;
        if (!is_current(&decoder->dc[dc], dc_table) && !make_codes(&decoder->dc[dc], dc_table, 255)) return false;
        if (is_current(&decoder->ac[ac].codes, ac_table)) continue;
        if (!make_codes(&decoder->ac[ac].codes, ac_table, 15)) return false;
        make_shortcuts(&decoder->ac[ac]);
    }
    return true;
}

/* ---- bits ---- */

/* Copies the scan without its stuffed zeros and restart markers. False unless it runs cleanly to the image's end. */
static bool unstuff(EntropyDecoder *decoder, const uint8_t *at, size_t size) {
    uint8_t *start = reserve(&decoder->stream, size + STREAM_PADDING), *out = start;
    size_t *starts = reserve(&decoder->interval_starts, (decoder->interval_count + 1) * sizeof(size_t)), found = 0;
    if (!start || !starts) return false;
    starts[0] = 0;
    for (const uint8_t *end = at + size, *marker; (marker = memchr(at, 0xff, end - at)) && marker + 1 < end;
         at = marker + 2) {
        memcpy(out, at, marker + 1 - at);
        out += marker - at + !marker[1];
        if (!marker[1]) continue;
        bool is_last = found + 1 == decoder->interval_count;
        if (marker[1] != (is_last ? JPEG_EOI : JPEG_RST0 + found % 8)) return false;
        starts[++found] = out - start;
        if (is_last) return memset(out, 0, STREAM_PADDING), true;
    }
    return false;
}

/* Leaves at least 56 bits: two symbols of any size. */
INLINE void refill(BitReader *reader) {
    uint64_t word;
    memcpy(&word, reader->next, 8);
    reader->bits |= __builtin_bswap64(word) >> reader->count;
    reader->next += (63 - reader->count) >> 3;
    reader->count |= 56;
}

INLINE void drop(BitReader *reader, unsigned count) { reader->bits <<= count, reader->count -= count; }

/* A symbol and the value after it. Returns -1 for bits that are no code. */
INLINE int read_symbol(BitReader *reader, const Codes *codes, int *value) {
    Code code = codes->codes[reader->bits >> (64 - PEEK)];
    for (int length = PEEK + 1; !code.length; length++) {
        if (length > 16) return -1;
        int32_t bits = reader->bits >> (64 - length);
        if (bits < codes->limits[length])
            code = (Code){length, codes->symbols[(bits + codes->symbol_offsets[length]) & 255]};
    }
    drop(reader, code.length);
    int size = code.symbol & 15, negative = ~(int64_t)reader->bits >> 63;
    *value = (int)(reader->bits >> 1 >> (63 - size)) + (negative & (1 - (1 << size)));
    drop(reader, size);
    return code.symbol;
}

/* With no `block`, only the DC value is worked out: the next block's is a difference from it. */
INLINE bool read_block(BitReader *reader, const Codes *dc, const AcTable *ac, int *prediction, JCOEF *block) {
    int value;
    refill(reader);
    if (read_symbol(reader, dc, &value) < 0) return false;
    *prediction = (int16_t)(*prediction + value);
    if (block) block[0] = *prediction;
    for (unsigned place = 1; place < 64;) {
        size_t peeked = reader->bits >> (64 - PEEK); /* Before the refill, which it then need not wait for. */
        refill(reader);
        if (block && __builtin_expect(place + ac->pairs[peeked].reach < 64, 1)) {
            const Pair *pair = &ac->pairs[peeked];
            int mask = pair->last_mask, last = reader->bits >> (64 - pair->bits) & mask;
            int negative = (2 * last - mask) >> 31; /* All ones if its first bit is clear. */
            drop(reader, pair->bits);
            block[ZIGZAG[place + pair->first_place]] = pair->first_value;
            block[ZIGZAG[place + pair->reach]] = last - (mask & negative);
            place += pair->advance;
        } else if (!block && __builtin_expect(place + ac->steps[peeked].reach < 64, 1)) {
            drop(reader, ac->steps[peeked].bits);
            place += ac->steps[peeked].advance;
        } else {
            int symbol = read_symbol(reader, &ac->codes, &value);
            if (symbol < 0 || ends_block(symbol)) return symbol >= 0;
            if ((place += symbol >> 4) > 63) return false;
            if (block) block[ZIGZAG[place]] = value;
            place++;
        }
    }
    return true;
}

/* ---- MCUs ---- */

INLINE bool read_mcu(EntropyDecoder *decoder, j_decompress_ptr jpeg, JBLOCKROW *blocks, bool keep) {
    BitReader reader = decoder->reader;
    for (int i = 0; i < jpeg->blocks_in_MCU; i++) {
        int member = jpeg->MCU_membership[i];
        const jpeg_component_info *component = jpeg->cur_comp_info[member];
        if (keep && !blocks[i]) __builtin_unreachable();
        if (!read_block(&reader, &decoder->dc[component->dc_tbl_no], &decoder->ac[component->ac_tbl_no],
                        &decoder->predictions[member], keep ? blocks[i][0] : NULL))
            return false;
    }
    decoder->reader = reader;
    return reader.next - reader.count / 8 <= decoder->interval_end;
}

INLINE boolean next_mcu(j_decompress_ptr jpeg, JBLOCKROW *blocks) {
    EntropyDecoder *decoder = jpeg->client_data;
    bool intact = decoder->left_in_interval || decoder->interval < decoder->interval_count;
    if (intact && !decoder->left_in_interval) {
        if (!decoder->interval) decodes++;
        const size_t *start = (size_t *)decoder->interval_starts.data + decoder->interval++;
        decoder->reader = (BitReader){(uint8_t *)decoder->stream.data + start[0], 0, 0};
        decoder->interval_end = (uint8_t *)decoder->stream.data + start[1];
        decoder->left_in_interval = decoder->interval_size, decoder->deferred = 0;
        memset(decoder->predictions, 0, sizeof decoder->predictions);
    }
    decoder->left_in_interval--;
    if (blocks && decoder->column >= decoder->first_column && decoder->column <= decoder->last_column) {
        for (; intact && decoder->deferred; decoder->deferred--) intact = read_mcu(decoder, jpeg, NULL, false);
        intact = intact && read_mcu(decoder, jpeg, blocks, true);
    } else {
        decoder->deferred++;
    }
    if (++decoder->column == (int)jpeg->MCUs_per_row) decoder->column = 0;
    if (!intact) jpeg->err->error_exit((j_common_ptr)jpeg);
    return TRUE;
}

static boolean next_mcu_portable(j_decompress_ptr jpeg, JBLOCKROW *blocks) { return next_mcu(jpeg, blocks); }

#ifdef __x86_64__
__attribute__((target("bmi,bmi2,movbe"))) static boolean next_mcu_bmi2(j_decompress_ptr jpeg, JBLOCKROW *blocks) {
    return next_mcu(jpeg, blocks);
}
#define BEST_NEXT_MCU                                                                                                  \
    (__builtin_cpu_supports("bmi2") && __builtin_cpu_supports("avx2") ? next_mcu_bmi2 : next_mcu_portable)
#else
#define BEST_NEXT_MCU next_mcu_portable
#endif

bool take_over_entropy_decoding(EntropyDecoder *decoder, j_decompress_ptr jpeg, int first_column, int last_column) {
    bool one_plain_scan = !jpeg->progressive_mode && !jpeg->arith_code && jpeg->comps_in_scan == jpeg->num_components &&
                          jpeg->Ss == 0 && jpeg->Se == 63 && jpeg->input_iMCU_row == 0;
    if (!one_plain_scan || jpeg->src->bytes_in_buffer < SMALLEST_STREAM) return false;
    size_t mcus = (size_t)jpeg->MCUs_per_row * jpeg->MCU_rows_in_scan;
    decoder->interval_size = jpeg->restart_interval ? jpeg->restart_interval : mcus;
    decoder->interval_count = (mcus + decoder->interval_size - 1) / decoder->interval_size;
    if (decoder->interval_count > jpeg->src->bytes_in_buffer || !make_tables(decoder, jpeg) ||
        !unstuff(decoder, jpeg->src->next_input_byte, jpeg->src->bytes_in_buffer))
        return false;
    decoder->interval = decoder->left_in_interval = decoder->column = 0;
    decoder->first_column = first_column, decoder->last_column = last_column;
    jpeg->client_data = decoder;
    ((EntropyMethods *)jpeg->entropy)->decode_mcu = BEST_NEXT_MCU;
    return true;
}
