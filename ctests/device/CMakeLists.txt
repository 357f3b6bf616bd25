# Devices without CUDA: the CPU, the example plug-in, and OpenCL on PoCL. CUDA's tests are ../cuda/device*.cpp.

# A plug-in takes a header from Stoker, and links nothing of it.
function(add_plugin name source)
  add_library(${name} MODULE "${source}")
  target_include_directories(${name} PRIVATE "${PACKAGE_DIR}/include")
  target_link_options(${name} PRIVATE LINKER:--no-undefined)
  set_target_properties(${name} PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${name}-folder)
endfunction()

add_plugin(example_plugin "${CHECKOUT}/examples/plugin/example.c")
target_compile_options(example_plugin PRIVATE -pedantic -fvisibility=hidden)
add_plugin(odd_plugin odd_plugin.c)
target_compile_definitions(odd_plugin PRIVATE _GNU_SOURCE)
target_compile_options(odd_plugin PRIVATE -O1)
target_link_libraries(odd_plugin PRIVATE ${CMAKE_DL_LIBS})

foreach(type cpu example opencl)
  stoker_add_test(device_on_${type} any.cpp)
  target_compile_definitions(device_on_${type} PRIVATE "DEVICE=\"${type}0\"")
endforeach()
foreach(topic names waiting plugins wrapper)
  stoker_add_test(device_${topic} ${topic}.cpp)
endforeach()

# The plug-in opens this in place of the loader, and finds the calls that it lacks in its dependency. That is named by
# an empty library of the same soname, so that building needs no OpenCL.
file(CONFIGURE OUTPUT empty.c CONTENT "")
add_library(empty_loader SHARED "${CMAKE_CURRENT_BINARY_DIR}/empty.c")
set_target_properties(empty_loader PROPERTIES OUTPUT_NAME OpenCL SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY empty_loader)
add_library(opencl_shim MODULE opencl_shim.c)
target_compile_definitions(opencl_shim PRIVATE _GNU_SOURCE)
target_link_options(opencl_shim PRIVATE LINKER:--no-as-needed)
target_link_libraries(opencl_shim PRIVATE empty_loader ${CMAKE_DL_LIBS})
set_target_properties(opencl_shim PROPERTIES SKIP_BUILD_RPATH ON)
stoker_add_test(device_opencl_rules opencl_rules.cpp)
add_dependencies(device_opencl_rules opencl_shim)
set_tests_properties(device_opencl_rules PROPERTIES ENVIRONMENT "OPENCL_DYLIB_PATH=$<TARGET_FILE:opencl_shim>")

stoker_add_test(device_arguments_first arguments_first.cpp)
target_compile_definitions(device_wrapper PRIVATE "EXAMPLE_PLUGIN=\"$<TARGET_FILE:example_plugin>\"")
target_compile_definitions(device_plugins PRIVATE "ODD_PLUGIN=\"$<TARGET_FILE:odd_plugin>\""
                           "ORDINARY_LIBRARY=\"${STANDIN_DIR}/libcuda.so.1\"")
set_tests_properties(device_on_example device_names device_waiting PROPERTIES
  ENVIRONMENT "STOKER_DEVICE_PATH=$<TARGET_FILE_DIR:example_plugin>")

add_test(NAME device_command COMMAND "${PYTHON}" -B "${CMAKE_CURRENT_SOURCE_DIR}/command.py")
set_property(TEST device_command PROPERTY ENVIRONMENT
  "PACKAGE=${PACKAGE_DIR}" "STANDIN=${STANDIN_DIR}" "NVRTC=${CHECKOUT}/target/tools/cuda-nvrtc"
  "EXAMPLE=$<TARGET_FILE:example_plugin>" "ODD=$<TARGET_FILE:odd_plugin>")
