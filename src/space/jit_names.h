#pragma once

#include "runtimes/jit_names.h"
