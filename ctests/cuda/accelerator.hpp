// Runs the interpreter's tests on CUDA: the stand-in interprets their PTX, and a card runs their cubins.
#pragma once

#define DEVICE "gpu0"

#include "accelerator/rig.hpp"
#include "gpu.hpp"

inline int accelerator_main(int argc, char **argv) {
  // On a card's machine this folder is absent, and the toolkit's own NVRTC is found.
  setenv("STOKER_LIBRARY_PATH", CHECKOUT "/target/tools/cuda-nvrtc", 0);
  setenv("STANDIN_ARCH", "250", 1);
  setenv("STOKER_EAGER_STRICT", "true", 1);
  return check_main(argc, argv);
}
