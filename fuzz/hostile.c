/* Takes the place of net_blob.c. Whenever a run comes to its first layer, the blob becomes other bytes, under a header
 * and a checksum that are right. With DAMAGE defined, broken copies then go to the check, which must refuse each.
 * Before it stand net.h, SEED, and GENUINE, the build's own words.
 */
#include <stdlib.h>
#include <string.h>

enum { WORDS = NET_BLOB_SIZE / 4, HEADER = 6 };

NET_BLOB_ALIGNED uint32_t net_blob[WORDS] = {GENUINE};
static const uint32_t genuine[WORDS] = {GENUINE};

static uint32_t random_word(void)
{
    static uint32_t state = SEED * 2654435761u | 1u;
    state ^= state << 13, state ^= state >> 17, state ^= state << 5;
    return state;
}

static uint32_t extreme_word(void)
{
    static const uint32_t extremes[] = {0, 1, 31, 32, 63, 64, 0x7FFFFFFF, 0x80000000, 0xFFFFFFFF, 0x7F7F7F7F, 0x80808080,
                                        0x7FFF7FFF, 0x80008000, 0x7F800000, 0x7FC00000, 0xFFFFFFE0, 0x0FFFFFFF};
    return extremes[random_word() % (sizeof extremes / sizeof *extremes)];
}

#ifdef NET_SLICE_SIZE
typedef struct {
    const uint8_t *bytes;
    size_t size;
} medium;

static bool read_medium(void *context, uint32_t offset, void *to, uint32_t size)
{
    const medium *const from = context;
    if (offset > from->size || size > from->size - offset) __builtin_trap();
    memcpy(to, from->bytes + offset, size);
    return true;
}

static o2c_blob_status check(const void *blob, size_t size, net_scales *scales)
{
    medium from = {blob, size};
    const o2c_reader reader = {read_medium, NULL, &from};
    return net_check_blob(&reader, size, scales);
}
#else
#define check net_check_blob
#endif

static void rewrite(void)
{
    const uint32_t way = random_word() % 6u, one = extreme_word();
    uint32_t crc = 0xFFFFFFFFu;
    for (int i = HEADER; i < WORDS; i++) {
        if (way == 0) net_blob[i] = random_word();
        else if (way == 1) net_blob[i] = one;
        else if (way == 2) net_blob[i] = extreme_word();
        else if (way == 3) net_blob[i] = random_word() % 16u == 0u ? extreme_word() : genuine[i];
        else if (way == 4) net_blob[i] = random_word() % 8u == 0u ? genuine[i] ^ 1u << random_word() % 32u : genuine[i];
        else net_blob[i] = random_word() >> random_word() % 32u;
        crc ^= net_blob[i];
        for (int bit = 0; bit < 32; bit++) crc = crc >> 1 ^ (crc & 1u) * 0xEDB88320u;
    }
    net_blob[HEADER - 1] = ~crc;
}

#ifdef DAMAGE
/* Each copy has exactly its size, so that AddressSanitizer sees any read beyond. */
static void check_damaged(void)
{
    const bool is_cut = random_word() % 2u == 0u;
    const size_t reach = random_word() % 2u == 0u ? 4 * HEADER : sizeof net_blob, place = random_word() % reach;
    const size_t size = is_cut ? place : sizeof net_blob;
    void *copy = NULL;
    if (posix_memalign(&copy, NET_BLOB_ALIGN, size) != 0) __builtin_trap();
    memcpy(copy, net_blob, size);
    if (!is_cut) ((uint8_t *)copy)[place] ^= (uint8_t)(1u << random_word() % 8u);
    if (check(copy, size, NULL) == O2C_BLOB_OK) __builtin_trap();
    free(copy);
}
#endif

void net_layer_begin(int layer)
{
    net_scales scales;
    if (layer != 1) return;
#ifdef __XTENSA__
    extern uint32_t board_results_are_junk; /* so the model of PIE lets a lane overflow, as the chip does */
    board_results_are_junk = 1;
#endif
    rewrite();
    if (check(net_blob, sizeof net_blob, &scales) != O2C_BLOB_OK) __builtin_trap();
#ifdef DAMAGE
    check_damaged();
#endif
}

void net_layer_end(int layer) { (void)layer; }
