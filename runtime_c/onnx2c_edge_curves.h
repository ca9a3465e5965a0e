/* exp, the logistic function and tanh in float32, within 4 units of the last place. Part of onnx2c_edge_kernels.h.
 * Yours to use without conditions.
 *
 * The polynomials run in integers: that is quicker with or without an FPU, and -ffast-math can't rearrange it. Each
 * meets its function at the Chebyshev points of its interval.
 */
#ifndef ONNX2C_EDGE_CURVES_H
#define ONNX2C_EDGE_CURVES_H

/* The bits of some floats. */
#define O2C_BITS_OF_HALF 0x3F000000u
#define O2C_BITS_OF_1 0x3F800000u
#define O2C_BITS_OF_10 0x41200000u
#define O2C_BITS_OF_87 0x42AE0000u
#define O2C_BITS_OF_128 0x43000000u
#define O2C_BITS_OF_INFINITY 0x7F800000u
#define O2C_SIGN_BIT 0x80000000u
#define O2C_DOUBLING 0x00800000u

/* e^x from the bits of |x|, which is below 87. `sign` is -1 for a negative x, and otherwise 0. */
O2C_INLINE float o2c_exp_of_bits(uint32_t size, int32_t sign)
{
    const uint32_t product = (uint32_t)((uint64_t)(size << 8 | O2C_SIGN_BIT) * 3098164009u >> 32), shift = 133u - (size >> 23);
    const int32_t power = (int32_t)(shift < 32u ? product >> shift : 0u) ^ sign; /* x / ln 2 in Q24, rounded down */
    const int32_t rest = (int32_t)((uint32_t)power << 8 ^ O2C_SIGN_BIT);         /* its fraction less 1/2, in Q32 */
    int32_t y = 117391;
    y = o2c_multiply_high(y, rest, 1017428);
    y = o2c_multiply_high(y, rest, 7302511);
    y = o2c_multiply_high(y, rest, 42140867);
    y = o2c_multiply_high(y, rest, 182392011);
    y = o2c_multiply_high(y, rest, 526272114);
    y = o2c_multiply_high(y, rest, 759250173); /* 2^fraction in Q29, and half of the float's last place */
    return o2c_from_bits(((uint32_t)((power >> 24) + 126) << 23) + ((uint32_t)y >> 6));
}

O2C_INLINE float o2c_expf(float x)
{
    const int32_t bits = o2c_bitsf(x);
    const uint32_t size = (uint32_t)bits & ~O2C_SIGN_BIT;
    if (size >= O2C_BITS_OF_128) {
        if (size > O2C_BITS_OF_INFINITY) return x;
        return o2c_from_bits(bits < 0 ? 0u : O2C_BITS_OF_INFINITY);
    }
    /* Far from 0, the square of e^(x/2) overflows or fades as it should. */
    const float y = o2c_exp_of_bits(size < O2C_BITS_OF_87 ? size : size - O2C_DOUBLING, bits >> 31);
    return size < O2C_BITS_OF_87 ? y : y * y;
}

/* 1 / (1 + e^-x). It is 0 from -87 down, where floats are about to lose their precision. */
O2C_INLINE float o2c_logisticf(float x)
{
    const int32_t bits = o2c_bitsf(x);
    const uint32_t size = (uint32_t)bits & ~O2C_SIGN_BIT;
    if (size < O2C_BITS_OF_87) return 1.0f / (1.0f + o2c_exp_of_bits(size, ~bits >> 31));
    if (size > O2C_BITS_OF_INFINITY) return x;
    return bits < 0 ? 0.0f : 1.0f;
}

O2C_INLINE float o2c_tanhf(float x)
{
    const uint32_t bits = (uint32_t)o2c_bitsf(x), size = bits & ~O2C_SIGN_BIT, sign = bits & O2C_SIGN_BIT;
    if (size >= O2C_BITS_OF_10) return size > O2C_BITS_OF_INFINITY ? x : o2c_from_bits(sign | O2C_BITS_OF_1);
    if (size >= O2C_BITS_OF_HALF) {
        const float y = 1.0f - 2.0f / (1.0f + o2c_exp_of_bits(size + O2C_DOUBLING, 0));
        return o2c_from_bits(sign | (uint32_t)o2c_bitsf(y));
    }
    /* That difference would cancel here, so x is scaled by tanh(x) / x. All is in Q32. */
    const int32_t fixed = (int32_t)((size << 8 | O2C_SIGN_BIT) >> o2c_min(126 - (int32_t)(size >> 23), 31));
    const int32_t square = o2c_multiply_high(fixed, fixed, 0);
    int32_t lack = 29819708;
    lack = o2c_multiply_high(lack, square, -92215881);
    lack = o2c_multiply_high(lack, square, 231642486);
    lack = o2c_multiply_high(lack, square, -572657687);
    lack = o2c_multiply_high(lack, square, 1431655742);
    lack = o2c_multiply_high(lack, square, 128);
    return x * o2c_from_bits(O2C_BITS_OF_1 - (uint32_t)(lack >> 8));
}

#endif
