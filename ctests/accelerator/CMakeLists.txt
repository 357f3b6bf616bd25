# The interpreter on OpenCL, and on devices that lack something. CUDA's tests are ../cuda/accelerator*.cpp.

foreach(topic any programs)
  stoker_add_test(accelerator_${topic}_on_opencl ${topic}.cpp)
endforeach()
stoker_add_test(accelerator_lacks_faults lacks.cpp)
add_dependencies(accelerator_lacks_faults example_plugin)
target_compile_definitions(accelerator_lacks_faults PRIVATE "EXAMPLE_PLUGIN=\"$<TARGET_FILE:example_plugin>\""
                           "OPENCL_PLUGIN=\"${PACKAGE_DIR}/lib/stoker/devices/libstoker_opencl.so\"")
