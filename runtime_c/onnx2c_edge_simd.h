/* Four int8 in a word, or two int16: Arm's DSP instructions, and the same in C. Part of onnx2c_edge_kernels.h.
 * Yours to use without conditions.
 */
#ifndef ONNX2C_EDGE_SIMD_H
#define ONNX2C_EDGE_SIMD_H

#if O2C_DSP || O2C_ACLE
O2C_INLINE uint32_t o2c_load4(const int8_t *from) { return O2C_BITS(*(const o2c_word *)(const void *)from); }
O2C_INLINE uint32_t o2c_load_halves(const int16_t *from) { return O2C_BITS(*(const o2c_word *)(const void *)from); }
O2C_INLINE void o2c_store4(int8_t *to, uint32_t bytes) { O2C_BITS(*(o2c_word *)(void *)to) = bytes; }
#endif

#if O2C_DSP

O2C_INLINE uint32_t o2c_max4(uint32_t a, uint32_t b)
{
    uint32_t larger;
    __asm__("ssub8 %0, %1, %2\n sel %0, %1, %2" : "=&r"(larger) : "r"(a), "r"(b) : "cc");
    return larger;
}

/* Bytes 0 and 2, or 1 and 3, as halves. */
O2C_INLINE uint32_t o2c_even(uint32_t bytes)
{
    uint32_t halves;
    __asm__("sxtb16 %0, %1" : "=r"(halves) : "r"(bytes));
    return halves;
}

O2C_INLINE uint32_t o2c_odd(uint32_t bytes)
{
    uint32_t halves;
    __asm__("sxtb16 %0, %1, ror #8" : "=r"(halves) : "r"(bytes));
    return halves;
}

O2C_INLINE uint32_t o2c_add_even(uint32_t sums, uint32_t bytes)
{
    __asm__("sxtab16 %0, %0, %1" : "+r"(sums) : "r"(bytes));
    return sums;
}

O2C_INLINE uint32_t o2c_add_odd(uint32_t sums, uint32_t bytes)
{
    __asm__("sxtab16 %0, %0, %1, ror #8" : "+r"(sums) : "r"(bytes));
    return sums;
}

/* The low halves of both words; a's goes below b's. */
O2C_INLINE uint32_t o2c_lows(uint32_t a, uint32_t b)
{
    uint32_t both;
    __asm__("pkhbt %0, %1, %2, lsl #16" : "=r"(both) : "r"(a), "r"(b));
    return both;
}

O2C_INLINE int32_t o2c_dot2(uint32_t a, uint32_t b, int32_t sum)
{
    int32_t result;
    __asm__("smlad %0, %1, %2, %3" : "=r"(result) : "r"(a), "r"(b), "r"(sum));
    return result;
}

O2C_INLINE uint64_t o2c_add_squares(uint64_t sum, uint32_t halves)
{
    __asm__("smlald %Q0, %R0, %1, %1" : "+r"(sum) : "r"(halves));
    return sum;
}

/* sum + floor(value * half / 2^16), where neither the value nor that half of the word is negative. */
O2C_INLINE uint32_t o2c_weigh_low(uint32_t sum, int32_t value, uint32_t halves)
{
    __asm__("smlawb %0, %1, %2, %0" : "+r"(sum) : "r"(value), "r"(halves));
    return sum;
}

O2C_INLINE uint32_t o2c_weigh_high(uint32_t sum, int32_t value, uint32_t halves)
{
    __asm__("smlawt %0, %1, %2, %0" : "+r"(sum) : "r"(value), "r"(halves));
    return sum;
}
#else
O2C_INLINE uint32_t o2c_lows(uint32_t a, uint32_t b) { return (a & 0xFFFFu) | b << 16; }

#if O2C_ACLE

O2C_INLINE uint32_t o2c_max4(uint32_t a, uint32_t b)
{
    (void)O2C_INTRINSIC(__ssub8, __SSUB8)((int32_t)a, (int32_t)b); /* for its flags */
    return (uint32_t)O2C_INTRINSIC(__sel, __SEL)(a, b);
}

O2C_INLINE uint32_t o2c_even(uint32_t bytes) { return (uint32_t)O2C_INTRINSIC(__sxtb16, __SXTB16)((int32_t)bytes); }
O2C_INLINE uint32_t o2c_odd(uint32_t bytes) { return o2c_even(bytes >> 8 | bytes << 24); }

O2C_INLINE uint32_t o2c_add_even(uint32_t sums, uint32_t bytes)
{
    return (uint32_t)O2C_INTRINSIC(__sxtab16, __SXTAB16)((int32_t)sums, (int32_t)bytes);
}

O2C_INLINE uint32_t o2c_add_odd(uint32_t sums, uint32_t bytes) { return o2c_add_even(sums, bytes >> 8 | bytes << 24); }

O2C_INLINE int32_t o2c_dot2(uint32_t a, uint32_t b, int32_t sum)
{
    return (int32_t)O2C_INTRINSIC(__smlad, __SMLAD)((int32_t)a, (int32_t)b, sum);
}

O2C_INLINE uint64_t o2c_add_squares(uint64_t sum, uint32_t halves)
{
    return (uint64_t)O2C_INTRINSIC(__smlald, __SMLALD)((int32_t)halves, (int32_t)halves, (int64_t)sum);
}
#else
O2C_INLINE uint32_t o2c_even(uint32_t bytes) { return o2c_lows((uint32_t)o2c_byte(&bytes, 0), (uint32_t)o2c_byte(&bytes, 2)); }
O2C_INLINE uint32_t o2c_odd(uint32_t bytes) { return o2c_even(bytes >> 8); }

O2C_INLINE uint32_t o2c_load4(const int8_t *from)
{
    const uint8_t *byte = (const uint8_t *)from;
    return byte[0] | (uint32_t)byte[1] << 8 | (uint32_t)byte[2] << 16 | (uint32_t)byte[3] << 24;
}

O2C_INLINE void o2c_store4(int8_t *to, uint32_t bytes)
{
    for (int32_t i = 0; i < 4; i++) to[i] = (int8_t)o2c_byte(&bytes, i);
}

O2C_INLINE uint32_t o2c_max4(uint32_t a, uint32_t b)
{
    uint32_t larger = 0;
    for (int32_t i = 0; i < 4; i++) larger |= (uint32_t)(uint8_t)o2c_max(o2c_byte(&a, i), o2c_byte(&b, i)) << (8 * i);
    return larger;
}

O2C_INLINE uint32_t o2c_add_even(uint32_t sums, uint32_t bytes)
{
    return o2c_lows(sums + o2c_even(bytes), (sums >> 16) + (o2c_even(bytes) >> 16));
}

O2C_INLINE uint32_t o2c_add_odd(uint32_t sums, uint32_t bytes) { return o2c_add_even(sums, bytes >> 8); }

/* Wraps around, as the instruction does. */
O2C_INLINE int32_t o2c_dot2(uint32_t a, uint32_t b, int32_t sum)
{
    const int32_t low = o2c_half(&a, 0) * o2c_half(&b, 0), high = o2c_half(&a, 1) * o2c_half(&b, 1);
    return (int32_t)((uint32_t)sum + (uint32_t)low + (uint32_t)high);
}

O2C_INLINE uint32_t o2c_load_halves(const int16_t *from) { return o2c_lows((uint32_t)from[0], (uint32_t)from[1]); }

O2C_INLINE uint64_t o2c_add_squares(uint64_t sum, uint32_t halves)
{
    const int32_t low = o2c_half(&halves, 0), high = o2c_half(&halves, 1);
    return sum + (uint32_t)(low * low) + (uint32_t)(high * high);
}
#endif

O2C_INLINE uint32_t o2c_weigh_low(uint32_t sum, int32_t value, uint32_t halves)
{
#if O2C_THUMB1
    return sum + (uint32_t)o2c_multiply16(value, (uint16_t)halves);
#else
    return sum + (uint32_t)((uint64_t)(uint32_t)value * (halves << 16) >> 32);
#endif
}

O2C_INLINE uint32_t o2c_weigh_high(uint32_t sum, int32_t value, uint32_t halves) { return o2c_weigh_low(sum, value, halves >> 16); }
#endif

O2C_INLINE uint32_t o2c_min4(uint32_t a, uint32_t b) { return ~o2c_max4(~a, ~b); }

O2C_INLINE void o2c_add4(uint32_t *even, uint32_t *odd, uint32_t bytes)
{
    *even = o2c_add_even(*even, bytes), *odd = o2c_add_odd(*odd, bytes);
}

#endif
