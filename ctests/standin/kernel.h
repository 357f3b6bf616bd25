// Joins the PTX interpreter to the driver's modules, memory and violations.
#pragma once

#include "call.h"

namespace standin {

// PTX that the interpreter does not know is a violation.
std::map<std::string, ptx::Kernel> load_kernels(ApiCall &call, const char *text);

// Copies the arguments now, and gives the work that runs the kernel with them.
std::function<void(CUresult)> prepare_kernel(ApiCall &call, const Function &function, const standin_launch &shape,
                                             void **parameters, void **extra);

}  // namespace standin
