// Device memory and pinned host memory.
#pragma once

#include "context.h"

namespace standin {

// The region that holds the address, even a freed one; null for memory that the driver does not know.
std::shared_ptr<Region> region_at(uintptr_t address);

// Whether any region has a byte in the range.
bool overlaps_region(uintptr_t address, size_t size);

void free_all_memory(const Context &context);

}  // namespace standin
