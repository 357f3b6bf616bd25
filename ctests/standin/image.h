// Reads PTX and cubin images.
#pragma once

#include "call.h"

namespace standin {

// The names of the image's kernels. Fails the call where this driver and device could not load the image.
std::vector<std::string> read_entries(Call &call, const void *image);

}  // namespace standin
