// What holds of the interpreter on every accelerator holds on CUDA.
#include "accelerator.hpp"
#include "accelerator/any.hpp"

int main(int argc, char **argv) { return accelerator_main(argc, argv); }
