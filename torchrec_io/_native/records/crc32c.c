/* CRC32C: the processor's instruction where there is one, tables elsewhere. */
#include "records.h"

#if defined(__x86_64__)
#include <nmmintrin.h>
#define HARDWARE __attribute__((target("sse4.2")))
#define HARDWARE_NAME "sse4.2"
#define HAS_HARDWARE() __builtin_cpu_supports("sse4.2")
#define STEP8(crc, word) _mm_crc32_u64(crc, word)
#define STEP1(crc, byte) _mm_crc32_u8(crc, byte)
#elif defined(__aarch64__) && (defined(__linux__) || defined(__APPLE__))
#define HARDWARE_NAME "armv8"
#ifdef __clang__
#define HARDWARE __attribute__((target("crc")))
#define STEP8(crc, word) __builtin_arm_crc32cd(crc, word)
#define STEP1(crc, byte) __builtin_arm_crc32cb(crc, byte)
#else
#define HARDWARE __attribute__((target("+crc")))
#define STEP8(crc, word) __builtin_aarch64_crc32cx(crc, word)
#define STEP1(crc, byte) __builtin_aarch64_crc32cb(crc, byte)
#endif
#ifdef __APPLE__
#define HAS_HARDWARE() true
#else
#include <sys/auxv.h>
#define HAS_HARDWARE() (getauxval(AT_HWCAP) & HWCAP_CRC32)
#endif
#endif

static uint32_t byte_table[8][256];

uint32_t (*crc32c)(const uint8_t *, size_t) = crc32c_portable;

uint32_t crc32c_portable(const uint8_t *data, size_t size) {
    uint32_t crc = ~0u;
    for (; size >= 8; data += 8, size -= 8) {
        uint64_t word = load64(data) ^ crc;
        crc = 0;
        for (int i = 0; i < 8; i++) crc ^= byte_table[7 - i][(word >> 8 * i) & 255];
    }
    while (size--) crc = byte_table[0][(crc ^ *data++) & 255] ^ crc >> 8;
    return ~crc;
}

#ifdef HARDWARE
/* The instruction takes three cycles but can start on every one, so three lanes run side by side. */
enum { LANE = 192 };
static uint32_t lane_table[4][256];

INLINE uint32_t skip_lane(uint32_t crc) {
    return lane_table[0][crc & 255] ^ lane_table[1][crc >> 8 & 255] ^ lane_table[2][crc >> 16 & 255] ^
           lane_table[3][crc >> 24];
}

HARDWARE static uint32_t crc32c_hardware(const uint8_t *data, size_t size) {
    uint64_t crc = 0xffffffff;
    for (; size >= 3 * LANE; data += 3 * LANE, size -= 3 * LANE) {
        uint64_t second = 0, third = 0;
        for (int i = 0; i < LANE; i += 8) {
            crc = STEP8(crc, load64(data + i));
            second = STEP8(second, load64(data + LANE + i));
            third = STEP8(third, load64(data + 2 * LANE + i));
        }
        crc = skip_lane(skip_lane(crc) ^ second) ^ third;
    }
    for (; size >= 8; data += 8, size -= 8) crc = STEP8(crc, load64(data));
    while (size--) crc = STEP1(crc, *data++);
    return ~(uint32_t)crc;
}
#endif

static uint32_t after_zeros(uint32_t crc, int bytes) {
    for (int bit = 0; bit < 8 * bytes; bit++) crc = crc >> 1 ^ (crc & 1 ? 0x82f63b78 : 0);
    return crc;
}

/* CRCs are linear, so eight slow evaluations fill a table. */
static void fill_table(uint32_t *table, int shift, int zero_bytes) {
    for (unsigned i = 1; i < 256; i++)
        table[i] = i & (i - 1) ? table[i & (i - 1)] ^ table[i & -i] : after_zeros(i << shift, zero_bytes);
}

const char *crc32c_init(void) {
    for (int i = 0; i < 8; i++) fill_table(byte_table[i], 0, i + 1);
#ifdef HARDWARE
    if (HAS_HARDWARE()) {
        for (int i = 0; i < 4; i++) fill_table(lane_table[i], 8 * i, LANE);
        crc32c = crc32c_hardware;
        return HARDWARE_NAME;
    }
#endif
    return "tables";
}
