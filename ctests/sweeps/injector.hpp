// Injects failures into a loaded library's calls to the C library, by patching its global offset table. This works on
// the installed library, covers its dependencies' calls too, and leaves the test's own calls alone.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace injector {

enum Kind { file, map, task, socket, allocation, KINDS };

// Smaller allocations always succeed. The library's buffers of a fixed size are among them.
constexpr size_t LARGE = 96 << 10;

// Patches the imports of the loaded library whose path contains `name`. Returns the names of those that it left alone.
std::vector<std::string> attach(const std::string &name);

// Fails the nth call of a kind from now, and with `persistent` every later one. A forked child starts disarmed.
void arm(Kind kind, uint64_t nth, bool persistent);
void disarm();

// Totals for this process so far.
uint64_t calls(Kind kind);
uint64_t injected_failures();

// Whether a failure was injected into a call that removes a file or a folder.
bool a_removal_failed();

// What the attached libraries hold now.
int64_t blocks();
int64_t large_blocks();
int64_t mapped_pages();

}  // namespace injector
