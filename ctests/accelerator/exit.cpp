#define DEVICE "opencl0"
#include "exit.hpp"

int main(int argc, char **argv) { return check_main(argc, argv); }
