/* The driver of an imaginary accelerator for int8 1x1 convolutions. */
#ifndef ACCELERATOR_H_INCLUDED
#define ACCELERATOR_H_INCLUDED

#include <stdint.h>

typedef struct {
    int32_t pixels, inputs, outputs;
    const int8_t *weights; /* [outputs][inputs] */
    const int32_t *bias, *multipliers;
    int32_t shift, input_zero_point, output_zero_point, low, high;
} accelerator_job;

/* Returns when the output is written. */
void accelerator_pointwise(const accelerator_job *job, const int8_t *input, int8_t *output);

#endif
