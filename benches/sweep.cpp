// Every operator beside PyTorch, with the worst ratios first. sweep.py does the work and reports it.

#include "script.hpp"

int main(int argc, char **argv) {
  // PyTorch is fastest when malloc keeps its large blocks.
  setenv("GLIBC_TUNABLES", "glibc.malloc.trim_threshold=4000000000:glibc.malloc.mmap_max=0", 1);
  bench::exec_script("sweep.py", {argv + 1, argv + argc});
}
