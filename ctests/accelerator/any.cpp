#define DEVICE "opencl0"
#include "any.hpp"

int main(int argc, char **argv) { return check_main(argc, argv); }
