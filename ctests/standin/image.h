// Reads PTX and cubin images.
#pragma once

#include "call.h"

namespace standin {

// The image's kernels, by name. Fails the call where this driver and device could not load the image.
std::map<std::string, ptx::Kernel> read_entries(ApiCall &call, const void *image);

}  // namespace standin
