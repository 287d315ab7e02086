/* The 64-bit HighwayHash under Riegeli's key. formats/highway.py has the same in plain Python. */
#include "records.h"

typedef struct {
    uint64_t v0[4], v1[4], mul0[4], mul1[4];
} State;
enum { PACKET = 32, FINAL_ROUNDS = 4 };

/* Where each byte of a pair of lanes comes from, when their products are mixed back in. */
static const uint8_t ZIPPER[16] = {3, 12, 2, 5, 14, 1, 15, 0, 11, 4, 10, 13, 9, 6, 8, 7};
static State keyed;

INLINE uint64_t halves_swapped(uint64_t x) { return x << 32 | x >> 32; }

/* The last bytes of an input that is no whole number of packets. */
INLINE void fill_last_packet(uint8_t *packet, const uint8_t *rest, size_t size) {
    size_t words = size & ~3, odd = size & 3;
    memset(packet, 0, PACKET);
    memcpy(packet, rest, words);
    if (size >= 16) memcpy(packet + 28, rest + size - 4, 4);
    else if (odd) packet[16] = rest[words], packet[17] = rest[words + odd / 2], packet[18] = rest[size - 1];
}

INLINE void add_zipped(uint64_t *to, const uint64_t *from) {
    uint8_t zipped[PACKET];
    for (int i = 0; i < PACKET; i++) zipped[i] = ((const uint8_t *)from)[(i & 16) + ZIPPER[i & 15]];
    for (int lane = 0; lane < 4; lane++) to[lane] += load64(zipped + 8 * lane);
}

INLINE void absorb(State *s, const uint8_t *packet) {
    for (int lane = 0; lane < 4; lane++) {
        s->v1[lane] += s->mul0[lane] + load64(packet + 8 * lane);
        s->mul0[lane] ^= (uint32_t)s->v1[lane] * (s->v0[lane] >> 32);
        s->v0[lane] += s->mul1[lane];
        s->mul1[lane] ^= (uint32_t)s->v0[lane] * (s->v1[lane] >> 32);
    }
    add_zipped(s->v0, s->v1);
    add_zipped(s->v1, s->v0);
}

uint64_t highway_hash_portable(const uint8_t *data, size_t size) {
    State s = keyed;
    for (; size >= PACKET; data += PACKET, size -= PACKET) absorb(&s, data);
    if (size) {
        uint8_t packet[PACKET];
        fill_last_packet(packet, data, size);
        for (int lane = 0; lane < 4; lane++) {
            uint32_t low = s.v1[lane], high = s.v1[lane] >> 32;
            s.v0[lane] += size * 0x100000001;
            s.v1[lane] = (uint64_t)(high << size | high >> (32 - size)) << 32 | (low << size | low >> (32 - size));
        }
        absorb(&s, packet);
    }
    for (int round = 0; round < FINAL_ROUNDS; round++) {
        uint64_t packet[4];
        for (int lane = 0; lane < 4; lane++) packet[lane] = halves_swapped(s.v0[lane ^ 2]);
        absorb(&s, (const uint8_t *)packet);
    }
    return s.v0[0] + s.v1[0] + s.mul0[0] + s.mul1[0];
}

#ifdef __x86_64__
#include <immintrin.h>
#define AVX2 __attribute__((target("avx2")))
#define LOAD_LANES(from) _mm256_loadu_si256((const __m256i *)(from))

typedef struct {
    __m256i v0, v1, mul0, mul1;
} WideState;

AVX2 INLINE void absorb_wide(WideState *s, __m256i packet) {
    __m256i zipper = _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)ZIPPER));
    s->v1 = _mm256_add_epi64(s->v1, _mm256_add_epi64(s->mul0, packet));
    s->mul0 ^= _mm256_mul_epu32(s->v1, _mm256_srli_epi64(s->v0, 32));
    s->v0 = _mm256_add_epi64(s->v0, s->mul1);
    s->mul1 ^= _mm256_mul_epu32(s->v0, _mm256_srli_epi64(s->v1, 32));
    s->v0 = _mm256_add_epi64(s->v0, _mm256_shuffle_epi8(s->v1, zipper));
    s->v1 = _mm256_add_epi64(s->v1, _mm256_shuffle_epi8(s->v0, zipper));
}

AVX2 static uint64_t highway_hash_avx2(const uint8_t *data, size_t size) {
    WideState s = {LOAD_LANES(keyed.v0), LOAD_LANES(keyed.v1), LOAD_LANES(keyed.mul0), LOAD_LANES(keyed.mul1)};
    uint8_t packet[PACKET];
    size_t rest = size % PACKET;
    if (rest) fill_last_packet(packet, data + size - rest, rest);
    for (size_t at = 0; at + PACKET <= size; at += PACKET) absorb_wide(&s, LOAD_LANES(data + at));
    if (rest) {
        s.v0 = _mm256_add_epi64(s.v0, _mm256_set1_epi32(rest));
        s.v1 = _mm256_sllv_epi32(s.v1, _mm256_set1_epi32(rest)) | _mm256_srlv_epi32(s.v1, _mm256_set1_epi32(32 - rest));
        absorb_wide(&s, LOAD_LANES(packet));
    }
    for (int round = 0; round < FINAL_ROUNDS; round++)
        absorb_wide(&s, _mm256_permutevar8x32_epi32(s.v0, _mm256_setr_epi32(5, 4, 7, 6, 1, 0, 3, 2)));
    return _mm256_extract_epi64(_mm256_add_epi64(_mm256_add_epi64(s.v0, s.v1), _mm256_add_epi64(s.mul0, s.mul1)), 0);
}
#endif

uint64_t (*highway_hash)(const uint8_t *data, size_t size) = highway_hash_portable;

void highway_init(void) {
    keyed = (State){
        .mul0 = {0xdbe6d5d5fe4cce2f, 0xa4093822299f31d0, 0x13198a2e03707344, 0x243f6a8885a308d3},
        .mul1 = {0x3bd39e10cb0ef593, 0xc0acf169b5f18a8c, 0xbe5466cf34e90c6c, 0x452821e638d01377},
    };
    for (int lane = 0; lane < 4; lane++) {
        uint64_t key = load64((const uint8_t *)"Riegeli/records\n" + 8 * (lane & 1));
        keyed.v0[lane] = keyed.mul0[lane] ^ key;
        keyed.v1[lane] = keyed.mul1[lane] ^ halves_swapped(key);
    }
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2")) highway_hash = highway_hash_avx2;
#endif
}
