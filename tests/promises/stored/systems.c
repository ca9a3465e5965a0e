/* Uses two arenas, a second core, a blob or its reader, as ARENAS, CORES, BLOB and READER say that `net` was built.
 * Only ever add to this file. It prints what firmware.c does. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "net.h"

#define REQUIRE(condition) ((condition) ? (void)0 : (fprintf(stderr, "%s\n", #condition), exit(1)))
#define HAS_TYPE(function, result, parameters) { result(*const pointer) parameters = function; (void)pointer; }

#ifdef ARENAS
static NET_ALIGNED uint8_t fast[NET_FAST_ARENA_SIZE];
static NET_ALIGNED uint8_t slow[NET_SLOW_ARENA_SIZE];
static const net_arenas arena = {fast, slow};
#else
static NET_ALIGNED uint8_t arena[NET_ARENA_SIZE];
#endif

#ifdef CORES
#if NET_CORES != 2 || NET_CORE_STACK_SIZE < 1
#error "the preprocessor can read these"
#endif
static void (*job)(void *);
static void *job_argument;

void net_core_start(int core, void (*work)(void *), void *argument)
{
    REQUIRE(core == 1 && !job);
    job = work, job_argument = argument;
}

void net_core_wait(int core)
{
    REQUIRE(core == 1 && job);
    job(job_argument);
    job = NULL;
}
#endif

#if defined(BLOB) || defined(READER)
static NET_BLOB_ALIGNED uint8_t slot[NET_BLOB_SIZE + 64u];
static net_scales scales;
#define AND_SCALES , &scales
#define AND_WEIGHTS , WEIGHTS

#ifdef READER
static bool read_slot(void *context, uint32_t offset, void *to, uint32_t size)
{
    memcpy(to, (const uint8_t *)context + offset, size);
    return NET_SLICE_SIZE > 0u;
}

static bool wait_for_slot(void *context) { return context == slot; }
static const o2c_reader reader = {read_slot, wait_for_slot, slot};
#define WEIGHTS &reader
#else
#define WEIGHTS slot
#endif

static void load(void)
{
    REQUIRE(O2C_BLOB_OK == 0 && O2C_BLOB_MISALIGNED == 1 && O2C_BLOB_NOT_A_BLOB == 2 && O2C_BLOB_OTHER_FORMAT == 3);
    REQUIRE(O2C_BLOB_OTHER_CODE == 4 && O2C_BLOB_WRONG_LENGTH == 5 && O2C_BLOB_DAMAGED == 6 && O2C_BLOB_UNREADABLE == 7);
    REQUIRE((uintptr_t)slot % NET_BLOB_ALIGN == 0u);
    REQUIRE(net_check_blob(WEIGHTS, sizeof slot, NULL) == O2C_BLOB_NOT_A_BLOB);
    memcpy(slot, net_blob, NET_BLOB_SIZE);
    const o2c_blob_status status = net_check_blob(WEIGHTS, sizeof slot, &scales);
    const o2c_scale input = scales.input0;
    REQUIRE(status == O2C_BLOB_OK && net_input0_from_float(input.scale, &scales) == input.zero_point + 1);
}
#else
#define AND_SCALES
#define AND_WEIGHTS
static void load(void) {}
#endif

int main(void)
{
    printf("%016llx %s\n", (unsigned long long)NET_FINGERPRINT, NET_COMPILER_VERSION);
    load();
    for (int run = 0; run < 2; run++) {
        for (int i = 0; i < NET_INPUT0_COUNT; i++)
            net_input0(arena)[i] = net_input0_from_float((float)(i % 7 - 3) / 2.0f AND_SCALES);
#if defined(READER)
        HAS_TYPE(net_run, bool, (void *, const o2c_reader *))
        if (run == 0) {
            REQUIRE(net_run(arena, &reader));
        } else {
            net_begin(arena, &reader);
            while (net_step(arena, &reader)) continue;
            REQUIRE(!net_read_failed(arena));
        }
#else
        net_run(arena AND_WEIGHTS);
#endif
        for (int i = 0; i < NET_OUTPUT0_COUNT; i++)
            printf("%.9g ", (double)net_output0_to_float(net_output0(arena)[i] AND_SCALES));
    }
    return 0;
}
