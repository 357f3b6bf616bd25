#define DEVICE "opencl0"
#include "any.hpp"

int main(int argc, char **argv) {
  compile_once_on_pocl();
  return check_main(argc, argv);
}
