/* A model of the accelerator in plain C. A real driver keeps one like it, under #if, for the PC and for QEMU. */
#include "accelerator.h"

void accelerator_pointwise(const accelerator_job *job, const int8_t *input, int8_t *output)
{
    const int64_t half = (int64_t)1 << (job->shift - 1);
    for (int32_t pixel = 0; pixel < job->pixels; pixel++, input += job->inputs) {
        const int8_t *weight = job->weights;
        for (int32_t channel = 0; channel < job->outputs; channel++) {
            int32_t sum = job->bias[channel];
            for (int32_t i = 0; i < job->inputs; i++) sum += *weight++ * (input[i] - job->input_zero_point);
            const int64_t value = (((int64_t)sum * job->multipliers[channel] + half) >> job->shift) + job->output_zero_point;
            *output++ = (int8_t)(value < job->low ? job->low : value > job->high ? job->high : value);
        }
    }
}
