# The interpreter as C and C++ hosts see it. Operators' results are checked in python/tests.

# The debug library takes minutes over a million operators.
add_compile_definitions("MILLION=$<IF:$<STREQUAL:${PROFILE},release>,1000000,CHECK_TURNS(50000)>")

foreach(topic tensors functions dlpack asynchrony failures memory process gradients registered)
  stoker_add_test(eager_${topic} ${topic}.cpp)
endforeach()
stoker_add_test(eager_arguments arguments.c)

stoker_add_test(eager_registered_on_opencl registered_on_device.cpp)
stoker_add_test(eager_registered_on_standin registered_on_device.cpp)
target_compile_definitions(eager_registered_on_opencl PRIVATE "DEVICE=\"opencl0\"")
target_compile_definitions(eager_registered_on_standin PRIVATE "DEVICE=\"gpu0\"")
# The cases share what PoCL compiles, which is most of their time.
set_tests_properties(eager_registered_on_opencl PROPERTIES
  ENVIRONMENT "POCL_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/pocl")
set_tests_properties(eager_registered_on_standin PROPERTIES
  ENVIRONMENT "STANDIN_ARCH=250;STOKER_LIBRARY_PATH=${CHECKOUT}/target/tools/cuda-nvrtc")
