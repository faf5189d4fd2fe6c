/* Runs each instruction of the demo's assembly, and few of them twice. */
#include <stdint.h>

uint32_t smooth(uint8_t *pixels, long width, long height);
uint32_t nest_outer(uint32_t seed, long count);

int main(void)
{
    static _Alignas(16) uint8_t pixels[1024];
    smooth(pixels, 16, 16);
    nest_outer(1, 1);
    return 0;
}
