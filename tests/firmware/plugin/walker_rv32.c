#define WALK walk_rv32
#include "host_walker.h"
