/* Built twice, under two names, to be loaded at one address. */
#include "work.h"

#ifndef NAME
#define NAME work
#endif

void NAME(void)
{
    burn(0.1);
    __asm__ volatile("");
}
