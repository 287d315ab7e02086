/* The keyed permutation of order/permutation.py. The two must agree for ever: a seed keeps its order. */
#include "records.h"

INLINE uint64_t add_below(uint64_t half, uint64_t other, uint64_t key, uint64_t modulus) {
    half += (mix(other + key) >> 32) * modulus >> 32;
    return half >= modulus ? half - modulus : half;
}

void feistel(int64_t *values, size_t count, uint64_t size, uint64_t high, uint64_t low, const uint64_t *keys,
             size_t rounds) {
    enum { LANES = 8 }; /* Rounds depend on each other; values do not. */
    for (size_t first = 0; first < count; first += LANES) {
        size_t lanes = count - first < LANES ? count - first : LANES;
        uint64_t left[LANES] = {0}, right[LANES] = {0};
        for (size_t i = 0; i < lanes; i++) left[i] = values[first + i] / low, right[i] = values[first + i] % low;
        for (size_t round = 0; round < rounds; round += 2) {
            for (int i = 0; i < LANES; i++) left[i] = add_below(left[i], right[i], keys[round], high);
            for (int i = 0; i < LANES; i++) right[i] = add_below(right[i], left[i], keys[round + 1], low);
        }
        for (size_t i = 0; i < lanes; i++) {
            int64_t *value = &values[first + i];
            *value = left[i] * low + right[i];
            if ((uint64_t)*value >= size) feistel(value, 1, size, high, low, keys, rounds);
        }
    }
}
