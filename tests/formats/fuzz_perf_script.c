#include "formats/exercise.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    exercise_reader(&ts_perf_script_reader, bytes, size);
    return 0;
}
