#define TRUESTACK_CORTEX_M
#define WALK walk_cortex_m
#include "host_walker.h"
