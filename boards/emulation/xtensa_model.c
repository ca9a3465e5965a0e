/* A model of the instructions that our kernels use and de233_fpu lacks: the high word of a product, and some of PIE, the
 * ESP32-S3's vector unit. xtensa.s encodes them. Each counts as one instruction.
 *
 * Where Espressif's descriptions differ, ESP-NN relies on no such operand, or the chip would go on in silence with a
 * wrong result, the run fails.
 */
#pragma GCC optimize("no-tree-loop-distribute-patterns")
#include "board-support.h"

__asm__(".purgem call8"); /* a handler can call nothing, not even memcpy or libgcc */

enum operation {
    MULSH, MULUH, VLD_IP, VLD_XP, LD_USAR_IP, VST_IP, SRC_Q, MOVI_Q, MOVI_A, ZERO_Q,
    ZERO_ACCX, VMULAS_ACCX, VMULAS_ACCX_LD_IP, SRS_ACCX,
    ZERO_QACC, VMULAS_QACC, VMULAS_QACC_LD_IP, VMULAS_QACC_LD_XP, SRCMB,
    VZIP_8, VUNZIP_8, VADDS_S16, VCMP_LT_S16, VCMP_LT_S8, VMAX_S8, VMIN_S8, ORQ,
    ANDQ, VMAX_S32, VMIN_S32, VMUL_S16, VZIP_16, VUNZIP_16, ST_QACC_128, ST_QACC_32
};
enum { LBEG = 0, LEND = 1, LCOUNT = 2, EPC1 = 177, EXCCAUSE = 232, ICOUNT = 236 };

typedef union { int8_t s8[16]; int16_t s16[8]; int32_t s32[4]; uint32_t u32[4]; } vector;

uint32_t board_registers[16], board_model_frame[128] __attribute__((aligned(16)));
static vector q[8];
static int64_t accx, qacc[8];
static uint32_t sar_byte, qacc_is_spent;
uint32_t board_results_are_junk; /* set by a test of where a run reads and writes, on weights that mean nothing */

#define READ(number) ({ uint32_t value_; __asm__ volatile("read_special %0, %1" : "=r"(value_) : "i"(number)); value_; })
#define WRITE(number, value) __asm__ volatile("write_special %0, %1" : : "r"(value), "i"(number))
#define EACH(count) _Pragma("GCC unroll 16") for (int i = 0; i < (count); i++)
#define REQUIRE(condition, reason) do { if (!(condition)) stop(reason, sizeof reason - 1); } while (0)
#define REQUIRE_FIT(condition, reason) REQUIRE((condition) || board_results_are_junk, reason)

BOARD_INLINE void stop(const char *reason, size_t length)
{
    register const char *a4 __asm__("a4") = reason;
    register size_t a5 __asm__("a5") = length;
    __asm__ volatile("movi a2, 4\n movi a3, 2\n rrr 0, 0, 5, 1, 0\n" /* the simulator's write, and its exit */
                     "movi a2, 1\n movi a3, 1\n rrr 0, 0, 5, 1, 0" : : "r"(a4), "r"(a5) : "a2", "a3", "memory");
    __builtin_unreachable();
}

BOARD_INLINE uint32_t high_word(uint32_t a, uint32_t b)
{
    const uint32_t first = (a >> 16) * (b & 0xFFFF) + ((a & 0xFFFF) * (b & 0xFFFF) >> 16);
    const uint32_t second = (a & 0xFFFF) * (b >> 16) + (first & 0xFFFF);
    return (a >> 16) * (b >> 16) + (first >> 16) + (second >> 16);
}

BOARD_INLINE void copy(vector *to, const vector *from)
{
    EACH(4) to->u32[i] = from->u32[i];
}

/* A load drops the low bits of its address. */
BOARD_INLINE void load(vector *to, uint32_t *address, uint32_t step)
{
    copy(to, (const vector *)(*address & ~15u));
    *address += step;
}

BOARD_INLINE void accumulate(int64_t *sum, int32_t product)
{
    *sum += product;
    REQUIRE_FIT((uint32_t)((int32_t)(*sum >> 32) + 128) < 256, "an accumulator of 40 bits saturated");
}

/* `last` is a step in vectors, the number of a word or a lane, or one register or two. */
BOARD_INLINE void execute(enum operation operation, vector *u, vector *x, vector *y, uint32_t *s, int32_t last)
{
    const uint32_t t = board_registers[last & 15], other = board_registers[last >> 4 & 15];
    vector both[2];
    int32_t sum = 0;
    switch (operation) {
    case MULSH: *s = high_word(other, t) - ((int32_t)other < 0 ? t : 0) - ((int32_t)t < 0 ? other : 0); break;
    case MULUH: *s = high_word(other, t); break;
    case LD_USAR_IP: sar_byte = *s & 15; /* fall through */
    case VLD_IP: load(u, s, 16 * last); break;
    case VLD_XP: load(u, s, t); break;
    case VST_IP:
        REQUIRE(*s % 16 == 0, "a vector was stored at an unaligned address");
        copy((vector *)*s, u);
        *s += 16 * last;
        break;
    case SRC_Q:
        copy(both, x), copy(both + 1, y);
        EACH(16) u->s8[i] = ((const int8_t *)both)[sar_byte + i];
        break;
    case MOVI_Q: u->u32[last] = *s; break;
    case MOVI_A: *s = u->u32[last]; break;
    case ZERO_Q: EACH(4) u->u32[i] = 0; break;

    case ZERO_ACCX: accx = 0; break;
    case VMULAS_ACCX:
    case VMULAS_ACCX_LD_IP:
        EACH(16) sum += x->s8[i] * y->s8[i];
        accumulate(&accx, sum);
        if (operation == VMULAS_ACCX_LD_IP) load(u, s, 16 * last);
        break;
    case SRS_ACCX:
        REQUIRE(t == 0, "ACCX was shifted as it was read");
        REQUIRE_FIT(accx == (int32_t)accx, "ACCX saturated as it was read");
        *s = (uint32_t)accx;
        break;

    case ZERO_QACC: qacc_is_spent = 0; EACH(8) qacc[i] = 0; break;
    case VMULAS_QACC:
    case VMULAS_QACC_LD_IP:
    case VMULAS_QACC_LD_XP:
        REQUIRE(!qacc_is_spent, "QACC was used after a shift");
        EACH(8) accumulate(qacc + i, x->s16[i] * y->s16[i]);
        if (operation != VMULAS_QACC) load(u, s, operation == VMULAS_QACC_LD_IP ? 16u * last : t);
        break;
    case SRCMB:
        REQUIRE(!qacc_is_spent, "QACC was used after a shift");
        REQUIRE(*s == 16, "QACC was shifted by other than 16 bits");
        qacc_is_spent = 1;
        EACH(8) {
            REQUIRE_FIT(qacc[i] == (int32_t)qacc[i], "QACC saturated as it was read");
            u->s16[i] = (int16_t)((int32_t)qacc[i] >> 16);
        }
        break;
    case ST_QACC_128:
    case ST_QACC_32: /* four lanes take 20 bytes */
        REQUIRE(!qacc_is_spent, "QACC was used after a shift");
        REQUIRE(*s % 16 == 0, "a vector was stored at an unaligned address");
        for (int lane = 0; lane < 4; lane++)
            EACH(5) ((int8_t *)both)[5 * lane + i] = ((const int8_t *)(qacc + last + lane))[i];
        if (operation == ST_QACC_128) copy((vector *)*s, both), *s += 16;
        else *(uint32_t *)*s = both[1].u32[0], *s -= 16;
        break;

    case VZIP_8:
        EACH(16) both[i / 8].s8[i % 8 * 2] = x->s8[i], both[i / 8].s8[i % 8 * 2 + 1] = y->s8[i];
        copy(x, both), copy(y, both + 1);
        break;
    case VUNZIP_8:
        copy(both, x), copy(both + 1, y);
        EACH(16) x->s8[i] = both[i / 8].s8[i % 8 * 2], y->s8[i] = both[i / 8].s8[i % 8 * 2 + 1];
        break;
    case VZIP_16:
        EACH(8) both[i / 4].s16[i % 4 * 2] = x->s16[i], both[i / 4].s16[i % 4 * 2 + 1] = y->s16[i];
        copy(x, both), copy(y, both + 1);
        break;
    case VUNZIP_16:
        copy(both, x), copy(both + 1, y);
        EACH(8) x->s16[i] = both[i / 4].s16[i % 4 * 2], y->s16[i] = both[i / 4].s16[i % 4 * 2 + 1];
        break;
    case VMUL_S16: /* SAR is saved in a0's place */
        REQUIRE(board_registers[0] == 0, "a product of vectors was shifted");
        EACH(8) {
            sum = x->s16[i] * y->s16[i];
            REQUIRE_FIT(sum == (int16_t)sum, "a product of vectors passed a half");
            u->s16[i] = (int16_t)sum;
        }
        break;
    case VADDS_S16:
        EACH(8) {
            sum = x->s16[i] + y->s16[i];
            REQUIRE_FIT(sum >= -INT16_MAX && sum <= INT16_MAX, "a sum of vectors saturated");
            u->s16[i] = (int16_t)sum;
        }
        break;
    case VCMP_LT_S16: EACH(8) u->s16[i] = -(x->s16[i] < y->s16[i]); break;
    case VCMP_LT_S8: EACH(16) u->s8[i] = -(x->s8[i] < y->s8[i]); break;
    case VMAX_S8: EACH(16) u->s8[i] = x->s8[i] > y->s8[i] ? x->s8[i] : y->s8[i]; break;
    case VMIN_S8: EACH(16) u->s8[i] = x->s8[i] < y->s8[i] ? x->s8[i] : y->s8[i]; break;
    case VMAX_S32: EACH(4) u->s32[i] = x->s32[i] > y->s32[i] ? x->s32[i] : y->s32[i]; break;
    case VMIN_S32: EACH(4) u->s32[i] = x->s32[i] < y->s32[i] ? x->s32[i] : y->s32[i]; break;
    case ANDQ: EACH(4) u->u32[i] = x->u32[i] & y->u32[i]; break;
    case ORQ: EACH(4) u->u32[i] = x->u32[i] | y->u32[i]; break;
    default: REQUIRE(0, "the core faulted");
    }
}

/* Every exception comes here, with the registers saved. */
void board_model(void)
{
    uint32_t address = READ(EPC1), word = 0;
    REQUIRE(READ(EXCCAUSE) == 0, "the core faulted");
    EACH(4) word |= (uint32_t)*(const volatile uint8_t *)address++ << 8 * i;
    REQUIRE((word & 15) == 14, "the core faulted");
    execute(word >> 4 & 63, q + (word >> 10 & 7), q + (word >> 13 & 7), q + (word >> 16 & 7),
            board_registers + (word >> 19 & 15), (int32_t)word >> 23);
    if (address == READ(LEND) && READ(LCOUNT) != 0) {
        WRITE(LCOUNT, READ(LCOUNT) - 1);
        address = READ(LBEG);
    }
    WRITE(EPC1, address);
    WRITE(ICOUNT, READ(ICOUNT) + 1);
    __asm__ volatile("movi a0, board_resume\n jx a0" : : : "memory");
    __builtin_unreachable();
}
