// NVRTC is quicker than PoCL, so it gets more programs.
#define PROGRAMS 25
#include "accelerator.hpp"
#include "accelerator/programs.hpp"

int main(int argc, char **argv) { return accelerator_main(argc, argv); }
