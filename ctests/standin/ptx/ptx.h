// A PTX interpreter. It knows nothing of the driver, which provides its memory.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

namespace ptx {

// Why a module cannot be loaded, or why a kernel was stopped.
struct Error {
  enum Kind { INVALID, ADDRESS, ALIGNMENT, EXECUTION } kind;
  std::string what;
};

// Addresses that a kernel may use, and where their bytes are.
struct Range {
  uint64_t address = 0;
  uint64_t size = 0;
  char *bytes = nullptr;
};

struct Code;

struct Kernel {
  struct Parameter {
    size_t offset, size;
  };

  std::vector<Parameter> parameters;
  size_t parameter_bytes = 0;
  size_t shared_bytes = 0;
  uint64_t max_threads = 1024;
  std::shared_ptr<const Code> code;
};

struct Launch {
  std::array<uint32_t, 3> grid, block;
  size_t dynamic_shared_bytes;
  std::vector<char> parameters;
  // Chooses the order of blocks and of threads.
  uint64_t seed;
};

// Gives the allocation that holds an address, valid until the kernel ends, or throws an Error.
using FindMemory = std::function<Range(uint64_t address)>;

// Decodes every kernel of a module.
std::map<std::string, Kernel> load(const char *text);

// Runs the whole grid on the calling thread.
void run(const Kernel &kernel, const Launch &launch, const FindMemory &find_memory);

}  // namespace ptx
