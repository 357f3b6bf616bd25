# The interpreter on OpenCL, and on devices that fall back to the CPU. CUDA's tests are ../cuda/accelerator*.cpp.

foreach(topic any exit programs)
  stoker_add_test(accelerator_${topic}_on_opencl ${topic}.cpp)
endforeach()
stoker_add_test(accelerator_fallback_faults fallback.cpp)
add_dependencies(accelerator_fallback_faults example_plugin)
target_compile_definitions(accelerator_fallback_faults PRIVATE "EXAMPLE_PLUGIN=\"$<TARGET_FILE:example_plugin>\""
                           "OPENCL_PLUGIN=\"${PACKAGE_DIR}/lib/stoker/devices/libstoker_opencl.so\"")

add_library(fragile_plugin MODULE fragile_plugin.cpp)
target_include_directories(fragile_plugin PRIVATE "${PACKAGE_DIR}/include")
stoker_add_test(accelerator_exit_order exit_order.cpp)
add_dependencies(accelerator_exit_order fragile_plugin)
target_compile_definitions(accelerator_exit_order PRIVATE "FRAGILE_PLUGIN=\"$<TARGET_FILE:fragile_plugin>\"")

# ONNX's cases, the gradient checks, extreme numbers and seeds. Fused, they need several times as many kernels, which
# only NVRTC has time for.
foreach(device opencl0 gpu0)
  add_test(NAME accelerator_operators_on_${device} WORKING_DIRECTORY "${CHECKOUT}"
    COMMAND "${CHECKOUT}/target/tools/python/bin/python" -B -m pytest --quiet python/tests/test_onnx_cases.py
            python/tests/test_gradients.py python/tests/test_numbers.py python/tests/test_random.py --device=${device})
  set_tests_properties(accelerator_operators_on_${device} PROPERTIES COST 100
    ENVIRONMENT "PYTHONPATH=${CHECKOUT}/python;STOKER_EAGER_STRICT=true"
    ENVIRONMENT_MODIFICATION "LD_LIBRARY_PATH=path_list_prepend:${PACKAGE_DIR}/lib")
endforeach()
set_property(TEST accelerator_operators_on_opencl0 APPEND PROPERTY ENVIRONMENT STOKER_EAGER_FUSE=false)
set_property(TEST accelerator_operators_on_gpu0 APPEND PROPERTY ENVIRONMENT STANDIN_ARCH=250 STANDIN_MAX_DELAY_US=0
  "STOKER_LIBRARY_PATH=${CHECKOUT}/target/tools/cuda-nvrtc:${STANDIN_DIR}/cublas")
set_property(TEST accelerator_operators_on_gpu0 APPEND PROPERTY ENVIRONMENT_MODIFICATION
  "LD_LIBRARY_PATH=path_list_prepend:${STANDIN_DIR}")
