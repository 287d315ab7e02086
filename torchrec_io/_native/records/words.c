/* Strings to numbers, as features/words.py does it. The hash is FarmHash's Fingerprint64, which TensorFlow uses. */
#include "records.h"

static const uint64_t PRIMES[] = {0xc3a5c85c97cb3127, 0xb492b66fbe98f273, 0x9ae16a3b2f90404f};

typedef struct {
    uint64_t first, second;
} Lanes;

INLINE uint64_t rotated(uint64_t value, int bits) { return value >> bits | value << (64 - bits); }
INLINE uint64_t folded(uint64_t value) { return value ^ value >> 47; }

INLINE uint64_t merged(uint64_t low, uint64_t high, uint64_t factor) {
    return folded((high ^ folded((low ^ high) * factor)) * factor) * factor;
}

INLINE uint64_t up_to_16(const uint8_t *word, size_t size, uint64_t factor) {
    if (size >= 8) {
        uint64_t head = load64(word) + PRIMES[2], tail = load64(word + size - 8);
        return merged(rotated(tail, 37) * factor + head, (rotated(head, 25) + tail) * factor, factor);
    }
    if (size >= 4) return merged(size + ((uint64_t)load32(word) << 3), load32(word + size - 4), factor);
    if (!size) return PRIMES[2];
    uint64_t front = word[0] + (word[size / 2] << 8), back = size + (word[size - 1] << 2);
    return folded(front * PRIMES[2] ^ back * PRIMES[0]) * PRIMES[2];
}

/* Of the first and the last 16 bytes. */
INLINE Lanes ends_of(const uint8_t *word, size_t size, uint64_t head, uint64_t factor) {
    uint64_t second = load64(word + 8), last = load64(word + size - 8) * factor;
    return (Lanes){rotated(head + second, 43) + rotated(last, 30) + load64(word + size - 16) * PRIMES[2],
                   head + rotated(second + PRIMES[2], 18) + last};
}

static uint64_t up_to_64(const uint8_t *word, size_t size, uint64_t factor) {
    uint64_t head = load64(word) * PRIMES[size <= 32 ? 1 : 2];
    Lanes ends = ends_of(word, size, head, factor);
    uint64_t outer = merged(ends.first, ends.second, factor);
    if (size <= 32) return outer;
    uint64_t third = load64(word + 16) * factor, fourth = load64(word + 24);
    uint64_t early = (ends.first + load64(word + size - 32)) * factor,
             late = (outer + load64(word + size - 24)) * factor;
    return merged(rotated(third + fourth, 43) + rotated(early, 30) + late, third + rotated(fourth + head, 18) + early,
                  factor);
}

INLINE Lanes half_block(const uint8_t *bytes, uint64_t first, uint64_t second) {
    uint64_t start = first + load64(bytes), last = load64(bytes + 24),
             sum = start + load64(bytes + 8) + load64(bytes + 16);
    return (Lanes){sum + last, rotated(second + start + last, 21) + rotated(sum, 44) + start};
}

typedef struct {
    uint64_t x, y, z;
    Lanes front, back;
} Mixer;

INLINE void add_block(Mixer *state, const uint8_t *block, uint64_t factor, uint64_t weight) {
    uint64_t x = rotated(state->x + state->y + state->front.first + load64(block + 8), 37) * factor ^
                 state->back.second * weight;
    uint64_t y = rotated(state->y + state->front.second + load64(block + 48), 42) * factor +
                 state->front.first * weight + load64(block + 40);
    uint64_t z = rotated(state->z + state->back.first, 33) * factor;
    Lanes front = half_block(block, state->front.second * factor, x + state->back.first);
    *state = (Mixer){z, y, x, front, half_block(block + 32, z + state->back.second, y + load64(block + 16))};
}

static uint64_t of_blocks(const uint8_t *word, size_t size) {
    enum { SEED = 81, OFFSET = 113 };
    Mixer state = {.x = SEED * PRIMES[2] + load64(word), .y = SEED * PRIMES[1] + OFFSET};
    state.z = folded(state.y * PRIMES[2] + OFFSET) * PRIMES[2];
    for (size_t at = 0; at + 64 < size; at += 64) add_block(&state, word + at, PRIMES[1], 1);
    uint64_t factor = PRIMES[1] + (state.z & 255) * 2;
    state.back.first += (size - 1) % 64;
    state.front.first += state.back.first;
    state.back.first += state.front.first;
    add_block(&state, word + size - 64, factor, 9);
    return merged(merged(state.front.first, state.back.first, factor) + folded(state.y) * PRIMES[0] + state.z,
                  merged(state.front.second, state.back.second, factor) + state.x, factor);
}

INLINE uint64_t hash_of(const uint8_t *word, size_t size) {
    uint64_t factor = PRIMES[2] + 2 * size;
    if (LIKELY(size <= 16)) return up_to_16(word, size, factor);
    return size <= 64 ? up_to_64(word, size, factor) : of_blocks(word, size);
}

uint64_t fingerprint(const uint8_t *word, size_t size) { return hash_of(word, size); }

int64_t number_of_word(const Words *words, const uint8_t *word, size_t size) {
    uint64_t hash = hash_of(word, size);
    for (size_t slot = hash >> words->shift; slot < words->slot_count && words->slots[slot].place; slot++)
        if (words->slots[slot].hash == hash) return words->slots[slot].place - 1;
    /* hash % buckets, without dividing. The quotient is right, or one too small. */
    uint64_t rest = hash - (uint64_t)((unsigned __int128)hash * words->reciprocal >> 64) * words->buckets;
    return words->first_bucket + (rest >= words->buckets ? rest - words->buckets : rest);
}
