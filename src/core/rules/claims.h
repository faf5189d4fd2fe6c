#pragma once

#include "core/rules/from_tables.h"

#define ts_claimed_rule ts_rule_from_tables
