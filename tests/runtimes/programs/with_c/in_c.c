#include <time.h>

void calledBack(void);
void in_c(void);

static volatile long sink;

void in_c(void)
{
    while (clock() < CLOCKS_PER_SEC / 5)
        for (int i = 0; i < 100000; i++)
            sink++;
    calledBack();
    sink++;
}
