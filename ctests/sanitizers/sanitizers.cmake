# Instruments every program of the tests for SANITIZER, and says which tests cannot run so.

set(left_out
  # These install the package, or build hosts of their own without the sanitizer's runtime.
  "^package_" "^installs_"
  # Python loads the library, and has no such runtime either.
  "^accelerator_operators_on_"
  # These spend minutes in PoCL's compiler. The stand-in runs the same cases, and other tests use OpenCL.
  "^accelerator_(any|exit|programs)_on_opencl"
  # These race on purpose.
  "_fails_without_"
  # The stand-in's own tests do not use the library.
  "^standin_"
  # It replaces malloc, and forbids the system calls that a sanitizer makes.
  "^queue_fast_path"
  # These repeat, for minutes, what shorter tests do.
  "_fashion$" "^train_" "^group_scale" "^cuda_accelerator_programs"
  # The command does not export its sanitizer to the OpenCL plug-in. Its cases are those of device_on_*.
  "^(device|model)_command"
  # Open MPI leaks from modules that it has unloaded, which no suppression can name.
  "^data_parallel_"
  # The GPU kit's benchmarks and its copies of the examples, which no test here runs.
  "^kit_"
  # The sweeps replace the C library's functions and count what the heap holds.
  "^sweep"
  # These check the manual's text and earlier releases' records.
  "^docs_" "^frozen_")
list(JOIN left_out "|" LEFT_OUT)

if(SANITIZER STREQUAL asan)
  set(flags -fsanitize=address -fno-omit-frame-pointer -DCHECK_ASAN=1)
else()
  set(flags -fsanitize=thread $<$<C_COMPILER_ID:GNU>:-Wno-tsan> -DCHECK_TSAN=1)
endif()

# The C compiler's runtime may lack what a newer rustc's code calls, while rustc's serves both.
file(GLOB runtime "${RUST_LIBRARIES}/librustc*_rt.${SANITIZER}.a")
if(NOT runtime)
  message(FATAL_ERROR "This rustc has no runtime for ${SANITIZER} in ${RUST_LIBRARIES}")
endif()

add_library(sanitizer_roots OBJECT "${CMAKE_CURRENT_LIST_DIR}/roots.c")

file(CONFIGURE OUTPUT headers.cpp CONTENT "")
add_library(sanitizer_headers OBJECT "${CMAKE_CURRENT_BINARY_DIR}/headers.cpp")
target_compile_options(sanitizer_headers PRIVATE ${flags})
target_link_libraries(sanitizer_headers PRIVATE stoker::stoker)
target_precompile_headers(sanitizer_headers PRIVATE "${CMAKE_CURRENT_LIST_DIR}/headers.hpp")

# Libraries that tests load stay as they are, since programs without the runtime load them too. The exports'
# recipes are objects that only programs link.
function(sanitize_programs folder)
  get_directory_property(targets DIRECTORY "${folder}" BUILDSYSTEM_TARGETS)
  foreach(target IN LISTS targets)
    get_target_property(type ${target} TYPE)
    if(NOT type STREQUAL EXECUTABLE AND NOT target STREQUAL exports_recipes)
      continue()
    endif()
    # Optimising takes far longer than it saves.
    get_target_property(compile_options ${target} COMPILE_OPTIONS)
    list(FILTER compile_options EXCLUDE REGEX "^-O")
    set_target_properties(${target} PROPERTIES COMPILE_OPTIONS "${compile_options};${flags}")
    if(type STREQUAL OBJECT_LIBRARY)
      continue()
    endif()
    # The runtime stands in front of the shared C++ library's functions, and cannot find a static one's.
    get_target_property(options ${target} LINK_OPTIONS)
    list(FILTER options EXCLUDE REGEX "-static-")
    set_target_properties(${target} PROPERTIES LINK_OPTIONS "${options}")
    target_link_options(${target} PRIVATE -rdynamic "LINKER:--whole-archive,${runtime},--no-whole-archive"
                        LINKER:--no-as-needed)
    target_link_libraries(${target} PRIVATE stdc++ m)
    if(SANITIZER STREQUAL asan)
      target_link_libraries(${target} PRIVATE sanitizer_roots)
    endif()
    get_target_property(sources ${target} SOURCES)
    if(sources MATCHES "^[^;]*\\.cpp$" AND NOT compile_options MATCHES -std=)
      target_precompile_headers(${target} REUSE_FROM sanitizer_headers)
    endif()
  endforeach()
  get_directory_property(folders DIRECTORY "${folder}" SUBDIRECTORIES)
  foreach(inner IN LISTS folders)
    sanitize_programs("${inner}")
  endforeach()
endfunction()
cmake_language(DEFER CALL sanitize_programs "${PROJECT_SOURCE_DIR}")
