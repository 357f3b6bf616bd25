// What holds on every device holds on CUDA.
#define DEVICE "gpu0"
#include "device/any.hpp"
