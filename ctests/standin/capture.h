// Stream capture, only as far as it restricts other calls: the graphs are empty.
#pragma once

#include "call.h"

namespace standin {

// A violation if this thread's mode forbids the entry point while the present captures last.
void check_against_captures(Call &call, const std::string &function);

}  // namespace standin
