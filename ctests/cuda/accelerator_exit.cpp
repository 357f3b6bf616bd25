// A process may exit whatever NVRTC and the driver are doing.
#include "accelerator.hpp"
#include "accelerator/exit.hpp"

int main(int argc, char **argv) { return accelerator_main(argc, argv); }
