# Each part of the installed library, with each of its calls failed in turn. See docs/contributing/faults.md.
add_library(sweep STATIC resources.cpp injector.cpp sweep.cpp)
target_compile_definitions(sweep PRIVATE _GNU_SOURCE)
target_include_directories(sweep PRIVATE ..)
target_include_directories(sweep SYSTEM PRIVATE "${CUDA_INCLUDE_DIR}")
target_link_libraries(sweep PRIVATE stoker::stoker)

foreach(part cache compile device eager group profile queue selftest)
  stoker_add_test(sweep_${part} ${part}.cpp)
  target_link_libraries(sweep_${part} PRIVATE sweep)
  set_tests_properties(sweep_${part} PROPERTIES
    ENVIRONMENT "STOKER_LIBRARY_PATH=${CHECKOUT}/target/tools/cuda-nvrtc;STANDIN_ARCH=250;STANDIN_MAX_DELAY_US=50"
    ENVIRONMENT_MODIFICATION "LD_LIBRARY_PATH=path_list_prepend:${STANDIN_DIR}")
endforeach()
add_dependencies(sweep_device example_plugin)
target_compile_definitions(sweep_device PRIVATE "EXAMPLE_PLUGIN=\"$<TARGET_FILE:example_plugin>\"")
