/* The onnx2c-edge runtime: helpers for generated kernels, private to them. It has no state and nothing to link.
 * This file and the code generated with it are yours to use without conditions.
 *
 * Build switch:
 *   O2C_PLAIN_C   Define it to leave out all assembly and compiler extensions. The results stay the same.
 *                 Compilers other than clang and gcc 7 or later, and cores that a kernel was not tuned for, get this anyway.
 *
 * A model that was built with --no-assembly defines O2C_NO_ASSEMBLY, and its copy of this file has none.
 */
#ifndef ONNX2C_EDGE_KERNELS_H
#define ONNX2C_EDGE_KERNELS_H

#include <limits.h>
#if INT_MAX < 2147483647
#error "onnx2c-edge needs a 32-bit core: the results would be wrong on an 8- or 16-bit one, such as an AVR"
#endif

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define O2C_RUNTIME_VERSION 2

/* C leaves both to the compiler; every kernel relies on them. */
typedef char o2c_needs_arithmetic_right_shift[(-3 >> 1) == -2 ? 1 : -1];
typedef char o2c_needs_wrapping_conversion[(int32_t)0xFFFFFFFEu == -2 ? 1 : -1];

/* ---- Where the linker puts things. A model's source sets these from its own macros. ---- */

#ifdef O2C_WEIGHTS_SECTION
#define O2C_WEIGHTS __attribute__((section(O2C_WEIGHTS_SECTION)))
#else
#define O2C_WEIGHTS
#endif

#ifdef O2C_CODE_SECTION
#define O2C_CODE __attribute__((section(O2C_CODE_SECTION)))
#else
#define O2C_CODE
#endif

/* ---- What the compiler and the core offer ---- */

#ifdef __GNUC__
#define O2C_MAY_ALIAS __attribute__((may_alias))
#else
#define O2C_MAY_ALIAS
#endif

#ifdef O2C_NO_ASSEMBLY
#include "onnx2c_edge_dialects.h"
#else
#define O2C_ACLE 0

#if defined(__GNUC__) && (defined(__clang__) || __GNUC__ >= 7) && !defined(O2C_PLAIN_C)
#define O2C_GNU 1
#define O2C_SELDOM(condition) (__builtin_expect((condition), 0) != 0)
#define O2C_INLINE static inline __attribute__((always_inline, unused))
/* Layers stay apart, so that the stack is that of the deepest one and a profiler can name each. */
#define O2C_FUNCTION static O2C_CODE __attribute__((noinline))
/* Hot loops need every register, which only a function without a prologue can promise under any flags. */
#define O2C_ASSEMBLY static O2C_CODE __attribute__((naked, noinline, no_instrument_function)) O2C_UNTOUCHED
#define O2C_IN_REGISTER __attribute__((unused))
/* Even a naked function would get a stack canary and coverage counters, over its arguments and its caller's frame.
 * Older releases of gcc also take it that assembly with no clobbers spares the caller's registers. */
#ifndef __clang__
#define O2C_UNTOUCHED __attribute__((no_profile_instrument_function, optimize("no-stack-protector", "no-ipa-ra")))
#else
#if __has_attribute(no_profile_instrument_function)
#define O2C_UNTOUCHED __attribute__((no_profile_instrument_function))
#else
#define O2C_UNTOUCHED
#endif
#pragma clang diagnostic ignored "-Woverlength-strings" /* unlike gcc, it counts assembly as a string */
#endif
#else
#define O2C_GNU 0
#define O2C_SELDOM(condition) (condition)
#ifdef __clang__ /* which warns of one that a source file defines and doesn't use */
#define O2C_INLINE static inline __attribute__((unused))
#else
#define O2C_INLINE static inline
#endif
#define O2C_FUNCTION static O2C_CODE
#endif

#if O2C_GNU && defined(__thumb2__) && defined(__ARMEL__) && defined(__ARM_FEATURE_UNALIGNED)
#define O2C_THUMB2 1
#else
#define O2C_THUMB2 0
#endif

#if O2C_GNU && defined(__thumb__) && !defined(__thumb2__) && defined(__ARMEL__) && __ARM_ARCH >= 6
#define O2C_THUMB1 1
#else
#define O2C_THUMB1 0
#endif

/* gcc has the built-in from release 10. */
#if O2C_GNU && defined(__thumb2__) && (defined(__clang__) || __GNUC__ >= 10)
#define O2C_SSAT 1
#define O2C_SATURATED(value, bits) ((int32_t)__builtin_arm_ssat((value), bits))
#else
#define O2C_SSAT 0
#endif

#if O2C_THUMB2 && defined(__ARM_FEATURE_DSP)
#define O2C_DSP 1
#else
#define O2C_DSP 0
#endif

#if O2C_DSP && defined(__ARM_FEATURE_MVE)
#define O2C_HELIUM 1
#else
#define O2C_HELIUM 0
#endif

#if O2C_HELIUM && (__ARM_FEATURE_MVE & 2)
#define O2C_HELIUM_FP 1
#else
#define O2C_HELIUM_FP 0
#endif

/* Bit 2 is single precision. The macro is absent under -mfloat-abi=soft. */
#if O2C_GNU && defined(__thumb2__) && defined(__ARMEL__) && defined(__ARM_FP) && (__ARM_FP & 4) && defined(__ARM_FEATURE_FMA)
#define O2C_FPU 1
#else
#define O2C_FPU 0
#endif

#if O2C_GNU && defined(__riscv_mul) && __riscv_xlen == 32 && !defined(__riscv_32e) && __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__
#define O2C_RV32 1
#else
#define O2C_RV32 0
#endif
#endif

/* ---- Integers ---- */

O2C_INLINE int32_t o2c_min(int32_t a, int32_t b) { return a < b ? a : b; }
O2C_INLINE int32_t o2c_max(int32_t a, int32_t b) { return a > b ? a : b; }

/* Modulo 2^64. */
O2C_INLINE uint64_t o2c_power(uint64_t base, uint64_t exponent)
{
    uint64_t result = 1;
    for (; exponent != 0; exponent >>= 1, base *= base)
        if ((exponent & 1) != 0) result *= base;
    return result;
}

/* A negative exponent gives a fraction, which rounds towards zero. */
O2C_INLINE uint64_t o2c_signed_power(int64_t base, int64_t exponent)
{
    return exponent < 0 && base != 1 && base != -1 ? 0 : o2c_power((uint64_t)base, (uint64_t)exponent);
}

/* The limits are constants within int8. */
O2C_INLINE int8_t o2c_clamp(int32_t value, int32_t low, int32_t high)
{
#if O2C_SSAT
    value = O2C_SATURATED(value, 8);
    if (low > -128) value = o2c_max(value, low);
    if (high < 127) value = o2c_min(value, high);
    return (int8_t)value;
#else
#if O2C_THUMB1 || (O2C_RV32 && !defined(__riscv_zbb))
    /* Each limit would take a branch, and one test covers both of the type's own. */
    if (low == -128 && high == 127) return (int8_t)(O2C_SELDOM(value != (int8_t)value) ? (value >> 31) ^ 127 : value);
#endif
    return (int8_t)o2c_min(o2c_max(value, low), high);
#endif
}

#if O2C_THUMB1
/* A multiplier has 16 significant bits. Where the compiler can find them, two multiplications will do.
 * These give the zeros below those bits, or else -1; and floor(value * bits / 2^16). */
O2C_INLINE int o2c_spare_bits(int32_t multiplier)
{
#if O2C_GNU
    if (!__builtin_constant_p(multiplier) || multiplier <= 0) return -1;
    const int zeros = o2c_max(16 - __builtin_clz((uint32_t)multiplier), 0);
    return multiplier >> zeros << zeros == multiplier ? zeros : -1;
#else
    (void)multiplier;
    return -1;
#endif
}

O2C_INLINE int32_t o2c_top(int32_t value, int32_t bits)
{
    return (value >> 16) * bits + (int32_t)((uint16_t)value * (uint32_t)bits >> 16);
}
#endif

O2C_INLINE int64_t o2c_multiply(int64_t sum, int32_t multiplier)
{
#if O2C_THUMB1
    /* The core has no long multiply, and the library's takes 64 bits by 64. Most callers settle the test when compiled. */
    if (sum == (int32_t)sum) {
        const int32_t high = (int32_t)sum >> 16, upper = multiplier >> 16;
        const uint32_t low = (uint16_t)sum, lower = (uint16_t)multiplier;
        const int32_t first = high * (int32_t)lower + (int32_t)(low * lower >> 16);
        const int32_t second = (int32_t)low * upper + (uint16_t)first;
        const int zeros = o2c_spare_bits(multiplier);
        const int32_t top = zeros < 0 ? high * upper + (first >> 16) + (second >> 16)
                                      : o2c_top((int32_t)sum, multiplier >> zeros) >> (16 - zeros);
        return (int64_t)((uint64_t)(uint32_t)top << 32 | (uint32_t)sum * (uint32_t)multiplier);
    }
#endif
    return sum * multiplier;
}

O2C_INLINE uint64_t o2c_multiply_unsigned(uint32_t a, uint32_t b)
{
#if O2C_THUMB1
    const uint32_t first = (a >> 16) * (b & 0xFFFFu) + ((a & 0xFFFFu) * (b & 0xFFFFu) >> 16);
    const uint32_t second = (a & 0xFFFFu) * (b >> 16) + (first & 0xFFFFu);
    return (uint64_t)((a >> 16) * (b >> 16) + (first >> 16) + (second >> 16)) << 32 | a * b;
#else
    return (uint64_t)a * b;
#endif
}

/* Hides a constant factor from the compiler, which would spell each product with shifts and sums. */
O2C_INLINE int32_t o2c_factor(int32_t value)
{
#if O2C_GNU
    __asm__("" : "+r"(value));
#endif
    return value;
}

/* zero_point + floor(sum * multiplier / 2^shift + 1/2), clamped. The product is below 2^62. */
O2C_INLINE int8_t o2c_rescale(int64_t sum, int32_t multiplier, int shift, int32_t zero_point, int32_t low, int32_t high)
{
#if O2C_THUMB1
    if (zero_point <= low && sum <= 0) return (int8_t)low; /* spares half of the multiplications before a Relu */
    const int zeros = o2c_spare_bits(multiplier), right = shift - zeros - 17;
    if (zeros >= 0 && right >= 0 && sum == (int32_t)sum)
        return o2c_clamp(((o2c_top((int32_t)sum, multiplier >> zeros) >> right) + 2 * zero_point + 1) >> 1, low, high);
#endif
    int64_t value = o2c_multiply(sum, multiplier);
    if (shift == 33) return o2c_clamp(((int32_t)(value >> 32) + 2 * zero_point + 1) >> 1, low, high);
    value = ((value + ((int64_t)1 << (shift - 1))) >> shift) + zero_point;
    return (int8_t)(value < low ? low : value > high ? high : value);
}

/* The same two for int16. */
O2C_INLINE int16_t o2c_clamp16(int32_t value, int32_t low, int32_t high)
{
#if O2C_SSAT
    value = O2C_SATURATED(value, 16);
#else
    if (O2C_SELDOM(value != (int16_t)value)) value = o2c_min(o2c_max(value, -32768), 32767);
#endif
    if (low > -32768) value = o2c_max(value, low);
    if (high < 32767) value = o2c_min(value, high);
    return (int16_t)value;
}

O2C_INLINE int16_t o2c_rescale16(int64_t sum, int32_t multiplier, int shift, int32_t zero_point, int32_t low, int32_t high)
{
    int64_t value = o2c_multiply(sum, multiplier);
    if (shift == 33) return o2c_clamp16(((int32_t)(value >> 32) + 2 * zero_point + 1) >> 1, low, high);
    value = ((value + ((int64_t)1 << (shift - 1))) >> shift) + zero_point;
    return (int16_t)(value < low ? low : value > high ? high : value);
}

/* TFLite's arithmetic: the product of two fractions of 31 bits, and a shift that rounds ties away from zero. */
O2C_INLINE int32_t o2c_multiply_q31(int32_t a, int32_t b)
{
    return (int32_t)((o2c_multiply(a, b) + ((int32_t)1 << 30)) >> 31);
}

O2C_INLINE int32_t o2c_rounded_away(int32_t value, int32_t shift)
{
    if (shift < 0 || shift > 31) return 0;
    const uint32_t mask = ((uint32_t)1 << shift) - 1u;
    return (value >> shift) + (((uint32_t)value & mask) > (mask >> 1) + (value < 0 ? 1u : 0u) ? 1 : 0);
}

/* sum * multiplier / 2^shift, rounded by each of those in turn. */
O2C_INLINE int32_t o2c_multiply_twice(int32_t sum, int32_t multiplier, int32_t shift)
{
    if (shift < 31) return o2c_multiply_q31((int32_t)((uint32_t)sum << (31 - shift)), multiplier);
    return o2c_rounded_away(o2c_multiply_q31(sum, multiplier), shift - 31);
}

/* o2c_rounded_away(o2c_multiply_q31(value, multiplier), shift), for a shift from 1 to 29. The value is under 2^29 in
 * size, or up to 2^30 where the multiplier is a half. */
O2C_INLINE int32_t o2c_multiply_small(int32_t value, int32_t multiplier, int shift)
{
    const int32_t halves = multiplier == (int32_t)1 << 30 ? value : (int32_t)(o2c_multiply(4 * value, multiplier) >> 32);
    return (halves + 2 * (value >> 31) + ((int32_t)1 << shift) + 1) >> (shift + 1);
}

/* As o2c_rescale, with those two roundings. The multiplier comes doubled, and so has no sign bit. */
O2C_INLINE int32_t o2c_rescale_twice(int32_t sum, int32_t doubled, int32_t shift, int32_t zero_point, int32_t low, int32_t high)
{
    const int32_t steps = o2c_multiply_twice(sum, (int32_t)((uint32_t)doubled >> 1), shift);
    return o2c_min(o2c_max(steps, low - zero_point), high - zero_point) + zero_point;
}

/* The same but for the clamp, for a sum under 2^29 in size and a shift over 31. The high word has a bit to spare, so
 * adding one is the first rounding. Taking one off instead sends a negative tie of the second away from zero. */
O2C_INLINE int32_t o2c_rescale_simply(int32_t sum, int32_t doubled, int32_t shift, int32_t zero_point, int32_t low)
{
#if O2C_THUMB1
    if (zero_point <= low && sum <= 0) return low;
#endif
    const int32_t high = (int32_t)(o2c_multiply(4 * sum, (int32_t)((uint32_t)doubled >> 1)) >> 32);
    const int32_t halves = (high + (low < zero_point ? (high >> 31) | 1 : 1)) >> (shift - 31);
    return (halves + 2 * zero_point + 1) >> 1;
}

/* floor(value / 2^shift + 1/2), and the same of a product that needs 64 bits. The callers prove that both fit. */
O2C_INLINE int32_t o2c_rounded(int32_t value, int shift) { return (value + ((int32_t)1 << (shift - 1))) >> shift; }
O2C_INLINE int32_t o2c_long_rounded(int32_t a, int32_t b, int shift)
{
    return (int32_t)((o2c_multiply(a, b) + ((int64_t)1 << (shift - 1))) >> shift);
}

O2C_INLINE int16_t o2c_saturate16(int32_t value) { return o2c_clamp16(value, -32768, 32767); }

/* The nearest value from 0 to 2^bits - 1. */
O2C_INLINE int32_t o2c_within_bits(int32_t value, int bits)
{
    const int32_t highest = ((int32_t)1 << bits) - 1;
#if O2C_SSAT
    return o2c_min(o2c_max(value, 0), highest); /* which becomes one instruction */
#else
    return O2C_SELDOM((uint32_t)value > (uint32_t)highest) ? (value < 0 ? 0 : highest) : value;
#endif
}

/* floor(a * b / 2^16), for a b within int16. */
O2C_INLINE int32_t o2c_multiply16(int32_t a, int32_t b)
{
#if O2C_THUMB1
    return (a >> 16) * b + (((a & 0xFFFF) * b) >> 16);
#else
    return (int32_t)(((int64_t)a * (b * 65536)) >> 32);
#endif
}

/* A gate in Q15, from 256 lines of 2^15 places. Each has its start in the high half, and twice its rise in the low. */
O2C_INLINE int32_t o2c_gate(const int32_t *lines, int32_t place)
{
    const int32_t line = lines[place >> 15];
    return (line + (int16_t)line * (place & 0x7FFF)) >> 16;
}

/* The point at x on the line through a table's results, of which there is one for every 128 values of x. */
O2C_INLINE int32_t o2c_on_curve(const int16_t *table, int32_t x, int shift)
{
    const int16_t *const pair = table + 256 + (x >> 7);
    return (pair[0] + (((pair[1] - pair[0]) * (x & 127) + (1 << (shift - 1))) >> 7)) >> (shift - 7);
}

/* The product in Q16 of two tables' entries: one for each byte of `steps`. */
O2C_INLINE uint32_t o2c_load_exponential(const uint16_t *tables, int32_t steps)
{
    const uint16_t *const coarse = tables + 256;
    return ((uint32_t)tables[steps & 255] * coarse[steps >> 8] + 32768u) >> 16;
}

/* Of a value that is not 0. */
O2C_INLINE int32_t o2c_leading_zeros(uint32_t value)
{
#if O2C_GNU && defined(__ARM_FEATURE_CLZ) && !O2C_THUMB1
    return __builtin_clz(value);
#else
    int32_t zeros = 0;
    if ((value >> 16) == 0) value <<= 16, zeros += 16;
    if ((value >> 24) == 0) value <<= 8, zeros += 8;
    if ((value >> 28) == 0) value <<= 4, zeros += 4;
    if ((value >> 30) == 0) value <<= 2, zeros += 2;
    return zeros + 1 - (int32_t)(value >> 31);
#endif
}

/* floor(value * 2^bits), which must fit. */
O2C_INLINE int32_t o2c_shifted(int32_t value, int32_t bits)
{
    return bits < 0 ? value >> o2c_min(-bits, 31) : (int32_t)((uint32_t)value << bits);
}

/* sum + floor(a * b / 2^32), which must fit. */
O2C_INLINE int32_t o2c_multiply_high(int32_t a, int32_t b, int32_t sum)
{
#if O2C_DSP
    int32_t result;
    __asm__("smmla %0, %1, %2, %3" : "=r"(result) : "r"(a), "r"(b), "r"(sum));
    return result;
#else
    return sum + (int32_t)(o2c_multiply(a, b) >> 32);
#endif
}

/* Signed byte or half number `index` of packed words, counted from the low end. */
O2C_INLINE int32_t o2c_byte(const uint32_t *words, int32_t index)
{
    return (int8_t)(words[index >> 2] >> (8 * (index & 3)));
}

O2C_INLINE int32_t o2c_half(const uint32_t *words, int32_t index)
{
    return (int16_t)(words[index >> 1] >> (16 * (index & 1)));
}

/* Adds to `sums` the `count` signed numbers of `bits` bits that share `words` words. Each word has one of its own in its
 * low bits. The others fill the bits above; one that is cut off is in the next word too, shifted to show the rest. */
O2C_INLINE void o2c_unpack(const uint32_t *packed, int32_t words, uint32_t *sums, int32_t count, int32_t bits)
{
    const int32_t above = 32 - bits;
    uint32_t rest = 0;
    for (int32_t word = 0, guest = words, shift = bits; word < words; word++, shift -= above) {
        uint32_t own = packed[word];
        if (guest < count) own = (uint32_t)((int32_t)((own - (rest >> above)) << above) >> above);
        sums[word] += own;
        rest = packed[word] - own;
        if (guest < count && shift <= above) {
            const uint32_t whole = (uint32_t)((int32_t)(rest << (above - shift)) >> above);
            sums[guest++] += whole;
            rest -= whole << shift;
            shift += bits;
        }
    }
}

/* Where position `index`, which may lie outside an axis of `size` elements, takes its value from. */
O2C_INLINE int32_t o2c_edge(int32_t index, int32_t size) { return o2c_min(o2c_max(index, 0), size - 1); }
O2C_INLINE int32_t o2c_wrap(int32_t index, int32_t size) { return (index % size + size) % size; }

O2C_INLINE int32_t o2c_reflect(int32_t index, int32_t size)
{
    const int32_t period = o2c_max(2 * size - 2, 1), phase = o2c_wrap(index, period);
    return o2c_min(phase, period - phase);
}

/* An index counted from the front. One that is out of range stays so, however wild. */
O2C_INLINE int32_t o2c_place(int64_t index, int32_t size)
{
    if (index != (int32_t)index) return index < 0 ? -1 : size;
    return index < 0 ? (int32_t)index + size : (int32_t)index;
}

#if O2C_HELIUM
#include "onnx2c_edge_helium.h"
#endif

/* ---- Memory. Firmware often has a memcpy that moves single bytes, so hot loops don't call it. ---- */

typedef uint32_t O2C_MAY_ALIAS o2c_aligned_word;

O2C_INLINE void *o2c_at(void *base, size_t offset) { return (uint8_t *)base + offset; }

/* Keeps the compiler from assembling neighbouring bytes into a word, which costs more than it saves. */
O2C_INLINE void o2c_store(int8_t *to, int8_t value) { *(volatile int8_t *)to = value; }

/* Has both values loaded by here. On the Cortex-M3 and M4, a load that follows another takes a cycle less. */
O2C_INLINE void o2c_loaded(int32_t a, int32_t b)
{
#if O2C_THUMB2
    __asm__ volatile("" : : "r"(a), "r"(b));
#else
    (void)a, (void)b;
#endif
}

/* A word that may stand for any bytes, and O2C_BITS() of it, which can be read or assigned to. */
#if O2C_GNU
#define O2C_UNALIGNED O2C_THUMB2
#define O2C_BITS(word) (word)
#if O2C_THUMB2
typedef uint32_t __attribute__((may_alias, aligned(1))) o2c_word;
#else
typedef uint32_t __attribute__((may_alias)) o2c_word;
#endif
#endif

#if O2C_GNU || defined(O2C_NO_ASSEMBLY)
/* `aligned` promises that both pointers are multiples of 4. Copies upwards, so `to` may overlap from below. */
O2C_INLINE void o2c_copy(void *to, const void *from, size_t size, int aligned)
{
#if O2C_HELIUM
    if (__builtin_constant_p(size) && size > 16 && (size & 15) > 2 && (size & 3) != 0) {
        o2c_copy_ragged(to, from, size);
        return;
    }
    o2c_copy_vectors(to, from, size / 16);
    to = o2c_at(to, size & ~15u), from = (const uint8_t *)from + (size & ~15u), size &= 15;
#endif
    if (aligned || O2C_UNALIGNED) {
        o2c_word *to_word = (o2c_word *)to;
        const o2c_word *word = (const o2c_word *)from;
        for (; size >= 16; size -= 16, word += 4, to_word += 4) {
            const uint32_t a = O2C_BITS(word[0]), b = O2C_BITS(word[1]), c = O2C_BITS(word[2]), d = O2C_BITS(word[3]);
            O2C_BITS(to_word[0]) = a, O2C_BITS(to_word[1]) = b, O2C_BITS(to_word[2]) = c, O2C_BITS(to_word[3]) = d;
        }
        if ((size & 8) != 0) {
            const uint32_t a = O2C_BITS(word[0]), b = O2C_BITS(word[1]);
            O2C_BITS(to_word[0]) = a, O2C_BITS(to_word[1]) = b;
            word += 2, to_word += 2;
        }
        if ((size & 4) != 0) O2C_BITS(*to_word++) = O2C_BITS(*word++);
        to = to_word, from = word, size &= 3;
    }
    uint8_t *to_byte = (uint8_t *)to;
    const uint8_t *byte = (const uint8_t *)from;
#if O2C_THUMB1
    /* A row of a 3x3 window on three channels, with no loop. */
    for (; size >= 9; size -= 9, byte += 9, to_byte += 9) {
        to_byte[0] = byte[0], to_byte[1] = byte[1], to_byte[2] = byte[2];
        to_byte[3] = byte[3], to_byte[4] = byte[4], to_byte[5] = byte[5];
        to_byte[6] = byte[6], to_byte[7] = byte[7], to_byte[8] = byte[8];
    }
#endif
    for (; size >= 3; size -= 3, byte += 3, to_byte += 3) {
        const uint8_t a = byte[0], b = byte[1], c = byte[2];
        to_byte[0] = a, to_byte[1] = b, to_byte[2] = c;
    }
    if (size > 0) to_byte[0] = byte[0];
    if (size > 1) to_byte[1] = byte[1];
}

O2C_INLINE void o2c_fill(void *to, int8_t value, size_t size, int aligned)
{
#if O2C_HELIUM
    o2c_fill_vectors(to, value, size / 16);
    to = o2c_at(to, size & ~15u), size &= 15;
#endif
    if (aligned || O2C_UNALIGNED) {
        o2c_word *word = (o2c_word *)to;
        uint32_t pattern = (uint8_t)value * 0x01010101u;
        /* Either way keeps the compiler from turning the loop into a call of memset. */
#if O2C_GNU
        typedef o2c_word filled;
        __asm__("" : "+r"(pattern));
#else
        typedef volatile o2c_word filled;
#endif
        for (; size >= 8; size -= 8, word += 2) {
            filled *const pair = word;
            O2C_BITS(pair[0]) = pattern, O2C_BITS(pair[1]) = pattern;
        }
        if ((size & 4) != 0) O2C_BITS(*word++) = pattern;
        to = word, size &= 3;
    }
    for (int8_t *byte = (int8_t *)to; size > 0; size--) *byte++ = value;
}
#else
O2C_INLINE void o2c_copy(void *to, const void *from, size_t size, int aligned) { (void)aligned, (void)memmove(to, from, size); }
O2C_INLINE void o2c_fill(void *to, int8_t value, size_t size, int aligned) { (void)aligned, (void)memset(to, value, size); }
#endif

/* From uint8 to int8 or back, keeping the order of values. Goes upwards, so `to` may overlap from below. */
O2C_INLINE void o2c_flip_signs(void *to, const void *from, size_t size)
{
    uint8_t *to_byte = (uint8_t *)to;
    const uint8_t *byte = (const uint8_t *)from, *const end = byte + size;
#if O2C_GNU
    if (O2C_THUMB2 || (((uintptr_t)to | (uintptr_t)from) & 3u) == 0u) {
        for (const uint8_t *const last = byte + (size & ~(size_t)15); byte != last; byte += 16, to_byte += 16) {
            const o2c_word *const word = (const o2c_word *)(const void *)byte;
            o2c_word *const to_word = (o2c_word *)(void *)to_byte;
            const uint32_t a = word[0], b = word[1], c = word[2], d = word[3], signs = 0x80808080u;
            to_word[0] = a ^ signs, to_word[1] = b ^ signs, to_word[2] = c ^ signs, to_word[3] = d ^ signs;
        }
    }
#endif
    while (byte != end) *to_byte++ = (uint8_t)(*byte++ ^ 0x80u);
}

/* ---- Float ---- */

/* Under -ffast-math or -Ofast the compiler takes every number for finite, so NaN and infinity are known by their bits.
 * As in libm, the names that end in f are for float, and the others for double. */
#if defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__
#define O2C_COMPAREF(a, sign, b) (!o2c_is_nanf(a) && !o2c_is_nanf(b) && o2c_keyf(a) sign o2c_keyf(b))
#define O2C_COMPARE(a, sign, b) (!o2c_is_nan(a) && !o2c_is_nan(b) && o2c_key(a) sign o2c_key(b))
#else
#define O2C_COMPAREF(a, sign, b) ((a) sign (b))
#define O2C_COMPARE(a, sign, b) ((a) sign (b))
#endif

#if defined(__clang__) && defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__
#define O2C_OPAQUE volatile /* clang can carry what it assumes of a number over to its bits */
#if __has_warning("-Wnan-infinity-disabled") /* from release 18. INFINITY and NAN serve here only for their bits */
#pragma clang diagnostic ignored "-Wnan-infinity-disabled"
#endif
#else
#define O2C_OPAQUE const
#endif

O2C_INLINE int32_t o2c_bitsf(float value)
{
    O2C_OPAQUE union { float value; int32_t bits; } seen = {value};
    return seen.bits;
}

O2C_INLINE int64_t o2c_bits(double value)
{
    O2C_OPAQUE union { double value; int64_t bits; } seen = {value};
    return seen.bits;
}

O2C_INLINE float o2c_from_bits(uint32_t bits)
{
    O2C_OPAQUE union { uint32_t bits; float value; } seen = {bits};
    return seen.value;
}

O2C_INLINE bool o2c_is_nanf(float value) { return (o2c_bitsf(value) & INT32_MAX) > 0x7F800000; }
O2C_INLINE bool o2c_is_nan(double value) { return (o2c_bits(value) & INT64_MAX) > INT64_C(0x7FF0000000000000); }
O2C_INLINE bool o2c_is_finitef(float value) { return (o2c_bitsf(value) & INT32_MAX) < 0x7F800000; }
O2C_INLINE bool o2c_is_finite(double value) { return (o2c_bits(value) & INT64_MAX) < INT64_C(0x7FF0000000000000); }

/* Integers in the order of the numbers, with one for both zeros. */
O2C_INLINE int32_t o2c_keyf(float value)
{
    const int32_t bits = o2c_bitsf(value);
    return bits < 0 ? -(bits & INT32_MAX) : bits;
}

O2C_INLINE int64_t o2c_key(double value)
{
    const int64_t bits = o2c_bits(value);
    return bits < 0 ? -(bits & INT64_MAX) : bits;
}

/* NaN passes through. */
O2C_INLINE float o2c_at_least(float value, float low) { return O2C_COMPAREF(value, <, low) ? low : value; }
O2C_INLINE float o2c_at_most(float value, float high) { return O2C_COMPAREF(value, >, high) ? high : value; }

/* For a search for the largest: integers in the order of the floats, with NaN of either sign after them all.
 * A negative float's bits are mirrored, which takes -infinity to INT32_MIN, and what lies beyond it to a positive NaN. */
O2C_INLINE int32_t o2c_mirrored(int32_t bits) { return bits < 0 ? (int32_t)(0x7F800000u - (uint32_t)bits) : bits; }
O2C_INLINE int32_t o2c_ordinal(float value) { return o2c_mirrored(o2c_bitsf(value)); }
O2C_INLINE float o2c_from_ordinal(int32_t ordinal) { return o2c_from_bits((uint32_t)o2c_mirrored(ordinal)); }

#include "onnx2c_edge_curves.h"
#include "onnx2c_edge_simd.h"

/* The whole number nearest to the square root. */
static inline uint32_t o2c_root(uint32_t rest)
{
    uint32_t root = 0, bit = 0x40000000u;
    while (bit > rest) bit >>= 2;
    for (; bit != 0; bit >>= 2) {
        const uint32_t trial = root + bit;
        root >>= 1;
        if (rest >= trial) rest -= trial, root += bit;
    }
    return root + (rest > root);
}

#endif
