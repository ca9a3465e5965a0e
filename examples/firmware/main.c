/* Classifies a few recordings of a motor's vibration. The same file runs on a PC and on a Cortex-M4. */
#include <stdio.h>

#include "console.h"
#include "recordings.h"
#include "vibration.h"

static const char *const conditions[VIBRATION_OUTPUT0_COUNT] = {
    "healthy", "imbalance", "misalignment", "looseness", "bearing",
};

/* All the RAM that the model needs besides its stack. Between runs it is free for other work. */
static VIBRATION_ALIGNED uint8_t arena[VIBRATION_ARENA_SIZE];

/* Returns the likeliest condition, and gives its probability. */
static int classify(const int8_t *sensor_counts, float *probability)
{
    int8_t *input = vibration_input0(arena);
    for (int i = 0; i < VIBRATION_INPUT0_COUNT; i++) {
        input[i] = vibration_input0_from_float((float)sensor_counts[i] / COUNTS_PER_G);
    }

    vibration_run(arena);

    const int8_t *scores = vibration_output0(arena);
    int best = 0;
    for (int i = 1; i < VIBRATION_OUTPUT0_COUNT; i++) {
        if (scores[i] > scores[best]) best = i;
    }
    *probability = vibration_output0_to_float(scores[best]);
    return best;
}

int main(void)
{
    for (int i = 0; i < RECORDING_COUNT; i++) {
        float probability;
        const int condition = classify(recordings[i], &probability);

        char line[80];
        snprintf(line, sizeof line, "%s: classified as %s (%d%%)\n", conditions[i], conditions[condition],
                 (int)(100.0f * probability));
        console_write(line);
    }
    return 0;
}
