// CMakeLists.txt builds this once for each DEVICE.
#include "any.hpp"
