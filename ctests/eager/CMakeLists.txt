# The interpreter as C and C++ hosts see it. Operators' results are checked in python/tests.

# The debug library takes minutes over a million operators.
add_compile_definitions(MILLION=$<IF:$<STREQUAL:${PROFILE},release>,1000000,50000>)

foreach(topic tensors dlpack asynchrony failures memory process gradients registered)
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

# Each whole program in the manual prints what its comment says.
set(manual "${CHECKOUT}/docs/eager.md")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${manual}")
file(READ "${manual}" page)
foreach(topic tape registration)
  string(REGEX MATCH "```cpp\n(#include[^`]* prints ([^\n]*)[^`]*)```(.*)" found "${page}")
  set(page "${CMAKE_MATCH_3}")
  set(printed "${CMAKE_MATCH_2}")
  file(GENERATE OUTPUT ${topic}.cpp CONTENT "${CMAKE_MATCH_1}")
  stoker_add_test(eager_manual_${topic} "${CMAKE_CURRENT_BINARY_DIR}/${topic}.cpp")
  set_tests_properties(eager_manual_${topic} PROPERTIES PASS_REGULAR_EXPRESSION "^${printed}\n$")
endforeach()
