/* What any compiler and its core offer to a library without assembly. Part of onnx2c_edge_kernels.h.
 * Yours to use without conditions.
 *
 * Nothing here is required: a compiler that this file doesn't know gets ISO C, and the same results.
 */
#ifndef ONNX2C_EDGE_DIALECTS_H
#define ONNX2C_EDGE_DIALECTS_H

#define O2C_GNU 0
#define O2C_THUMB2 0
#define O2C_DSP 0
#define O2C_HELIUM 0
#define O2C_FPU 0
#define O2C_SELDOM(condition) (condition)

/* ---- Helpers are inlined. Layers stay apart, so that the stack is that of the deepest one. ---- */

#if defined(__ICCARM__) || defined(__ICCRISCV__)
#define O2C_INLINE _Pragma("inline=forced") static inline
#define O2C_FUNCTION _Pragma("inline=never") static O2C_CODE
#elif defined(__CC_ARM) || defined(__GNUC__) || defined(__clang__)
#define O2C_INLINE static inline __attribute__((always_inline, unused))
#define O2C_FUNCTION static O2C_CODE __attribute__((noinline))
#else
#define O2C_INLINE static inline
#define O2C_FUNCTION static O2C_CODE
#endif

/* ---- Cores on which other C is quicker ---- */

#if (defined(__ARM_ARCH_ISA_THUMB) && __ARM_ARCH_ISA_THUMB == 1) || defined(__TARGET_ARCH_6_M) || defined(__TARGET_ARCH_6S_M)
#define O2C_THUMB1 1
#else
#define O2C_THUMB1 0
#endif

#ifdef __riscv
#define O2C_RV32 1
#else
#define O2C_RV32 0
#endif

/* ---- Arm's intrinsics: saturation, the DSP extension (O2C_ACLE) and Helium (O2C_MVE) ---- */

#if defined(O2C_PLAIN_C) || defined(__ARM_BIG_ENDIAN) || defined(__aarch64__)
#elif defined(__ICCARM__)
#if __LITTLE_ENDIAN__ && defined(__ARM_MEDIA__)
#include <intrinsics.h> /* which releases older than arm_acle.h have too */
#define O2C_INTRINSIC(lower, upper) upper
#define O2C_ACLE 1
#endif
#elif defined(__CC_ARM)
#if !defined(__BIG_ENDIAN) && (defined(__TARGET_ARCH_7_M) || defined(__TARGET_ARCH_7E_M))
#define O2C_INTRINSIC(lower, upper) lower /* they are built in */
#ifdef __TARGET_ARCH_7E_M
#define O2C_ACLE 1
#endif
#endif
#elif defined(__ARM_FEATURE_SAT)
#if defined(__GNUC__) && !defined(__clang__) && __GNUC__ < 10
#include "onnx2c_edge_old_gcc.h"
#else
#include <arm_acle.h>
#endif
#define O2C_INTRINSIC(lower, upper) lower
#ifdef __ARM_FEATURE_SIMD32
#define O2C_ACLE 1
#endif
#endif

#ifndef O2C_ACLE
#define O2C_ACLE 0
#endif

#ifdef O2C_INTRINSIC
#define O2C_SSAT 1
#define O2C_SATURATED o2c_saturated
#if defined(__GNUC__) && !defined(__CC_ARM)
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wsign-conversion" /* within gcc's own __ssat */
#endif
O2C_INLINE int32_t o2c_saturated(int32_t value, int bits)
{
    if (bits == 8) return (int32_t)O2C_INTRINSIC(__ssat, __SSAT)(value, 8);
    return (int32_t)O2C_INTRINSIC(__ssat, __SSAT)(value, 16);
}
#if defined(__GNUC__) && !defined(__CC_ARM)
#pragma GCC diagnostic pop
#endif
#else
#define O2C_SSAT 0
#endif

#if O2C_ACLE && defined(__ARM_FEATURE_MVE)
#define O2C_MVE 1
#else
#define O2C_MVE 0
#endif

/* ---- Memory. A union may stand for any of its members, and a packed one may lie anywhere. ---- */

#define O2C_BITS(word) ((word).bits)
#define O2C_WORD_MEMBERS uint32_t bits; int16_t halves[2]; uint8_t bytes[4]; float real;

#if defined(O2C_INTRINSIC) && defined(__CC_ARM)
#define O2C_UNALIGNED 1
typedef __packed union { O2C_WORD_MEMBERS } o2c_word;
#elif defined(O2C_INTRINSIC)
#define O2C_UNALIGNED 1
#pragma pack(1)
typedef union { O2C_WORD_MEMBERS } o2c_word;
#pragma pack()
#else
#define O2C_UNALIGNED 0
typedef union { O2C_WORD_MEMBERS } o2c_word;
#endif

#endif
