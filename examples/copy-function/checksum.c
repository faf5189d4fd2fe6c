/* CRC-32, with no table and no call, so that it needs nothing but its own bytes. */
#include <stdint.h>

uint32_t checksum(const char *text)
{
    uint32_t sum = UINT32_MAX;
    for (; *text; text++) {
        sum ^= (uint8_t)*text;
        for (int bit = 0; bit < 8; bit++)
            sum = sum >> 1 ^ (0xedb88320 & -(sum & 1));
    }
    return ~sum;
}
