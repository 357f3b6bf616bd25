# The stand-in libcuda.so.1 and libcublas.so.13, and their own tests. They are never installed.
cmake_minimum_required(VERSION 3.20)
project(standin LANGUAGES CXX)

set(CUDA_INCLUDE_DIR "" CACHE PATH "The folder that holds NVIDIA's cuda.h")
if(NOT EXISTS "${CUDA_INCLUDE_DIR}/cuda.h")
  message(FATAL_ERROR "No cuda.h in CUDA_INCLUDE_DIR (\"${CUDA_INCLUDE_DIR}\"): `make tools` fetches it")
endif()

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
find_package(Threads REQUIRED)
add_compile_options(-Wall -Wextra -Werror -O1 -g1)
include_directories(SYSTEM "${CUDA_INCLUDE_DIR}")

file(STRINGS "${CUDA_INCLUDE_DIR}/cuda.h" error_lines REGEX "^ +CUDA_ERROR_[A-Z0-9_]+ += [0-9]+")
string(REGEX MATCHALL "CUDA_ERROR_[A-Z0-9_]+" error_names "${error_lines}")
foreach(name IN LISTS error_names)
  string(REPLACE "CUDA_ERROR_" "" words "${name}")
  string(REPLACE "_" " " words "${words}")
  string(TOLOWER "${words}" words)
  string(APPEND error_list "{${name}, \"${name}\", \"${words}\"},\n")
endforeach()
file(CONFIGURE OUTPUT error_list.inc CONTENT "${error_list}")

# Whole test suites run on the interpreter, so it is always optimised. It rounds each operation as PTX says.
add_library(standin_ptx OBJECT
  ptx/convert.cpp ptx/decode.cpp ptx/execute.cpp ptx/float.cpp ptx/flow.cpp ptx/integer.cpp ptx/sync.cpp
  ptx/memory.cpp ptx/move.cpp ptx/parse.cpp)
set_target_properties(standin_ptx PROPERTIES
  CXX_STANDARD 20 CXX_VISIBILITY_PRESET hidden POSITION_INDEPENDENT_CODE ON UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_compile_options(standin_ptx PRIVATE -O2 -ffp-contract=off -fno-math-errno)

add_library(standin SHARED
  allocation.cpp call.cpp capture.cpp context.cpp copy.cpp device.cpp errors.cpp event.cpp graph.cpp image.cpp
  kernel.cpp library.cpp module.cpp pointer.cpp settings.cpp standin.cpp stream.cpp)
set_target_properties(standin PROPERTIES OUTPUT_NAME cuda SUFFIX .so.1 UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_include_directories(standin PRIVATE "${CMAKE_CURRENT_BINARY_DIR}")
target_link_libraries(standin PRIVATE standin_ptx Threads::Threads)
target_link_options(standin PRIVATE
  "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map" LINKER:-z,nodelete LINKER:-z,defs)

# In a folder of its own, so that a test chooses whether cuBLAS is present.
add_library(standin_cublas SHARED cublas/cublas.cpp)
set_target_properties(standin_cublas PROPERTIES OUTPUT_NAME cublas SUFFIX .so.13 LIBRARY_OUTPUT_DIRECTORY cublas)
target_compile_options(standin_cublas PRIVATE -O2)
target_include_directories(standin_cublas PRIVATE .)
target_link_libraries(standin_cublas PRIVATE standin)
target_link_options(standin_cublas PRIVATE
  "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/cublas/exports.map" LINKER:-z,nodelete LINKER:-z,defs)

add_executable(standin_selftest selftest.cpp)
target_link_libraries(standin_selftest PRIVATE standin Threads::Threads)

add_executable(standin_cublas_selftest cublas/selftest.cpp)
target_include_directories(standin_cublas_selftest PRIVATE . ..)
target_link_libraries(standin_cublas_selftest PRIVATE standin_cublas standin)

enable_testing()
add_test(NAME standin_selftest COMMAND standin_selftest)
add_test(NAME standin_cublas_selftest COMMAND standin_cublas_selftest)
set_tests_properties(standin_selftest standin_cublas_selftest PROPERTIES TIMEOUT 120)
