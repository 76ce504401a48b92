#include "value.h"

const char* answer() { return VALUE; }
