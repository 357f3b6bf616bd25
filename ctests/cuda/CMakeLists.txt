# The CUDA tests. Each file here is one program, which runs on the stand-in and joins the GPU kit: queue_race.cpp is
# `cuda_queue_race`. On a real card it has only the kit's files. See gpu.hpp.

# The kit's programs find the library beside them, and need nothing of the compiler that built them.
set(CMAKE_INSTALL_RPATH "$ORIGIN/../lib")
add_link_options($<$<LINK_LANGUAGE:CXX>:-static-libstdc++> -static-libgcc)
include_directories(SYSTEM "${CUDA_INCLUDE_DIR}")
set(prepend "LD_LIBRARY_PATH=path_list_prepend")

file(GLOB sources CONFIGURE_DEPENDS *.c *.cpp)
foreach(source IN LISTS sources)
  cmake_path(GET source STEM stem)
  stoker_add_test(cuda_${stem} "${source}")
  set_property(TEST cuda_${stem} APPEND PROPERTY ENVIRONMENT_MODIFICATION "${prepend}:${STANDIN_DIR}")
  install(TARGETS cuda_${stem} DESTINATION tests COMPONENT gpu-kit)
endforeach()

add_library(partial_driver MODULE fakes/partial_driver.c)
install(TARGETS partial_driver DESTINATION tests COMPONENT gpu-kit)

foreach(wait wait_copied wait_consumed)
  add_test(NAME cuda_queue_race_fails_without_${wait} COMMAND cuda_queue_race)
  set_tests_properties(cuda_queue_race_fails_without_${wait} PROPERTIES
    ENVIRONMENT "STOKER_FAULT=queue.${wait}:skip;STOKER_TEST_BATCHES=1000"
    ENVIRONMENT_MODIFICATION "${prepend}:${STANDIN_DIR};${prepend}:${FAULTS_DIR}"
    PASS_REGULAR_EXPRESSION "mismatch in [0-9]+ of")
endforeach()

add_subdirectory("${CHECKOUT}/ctests/gpu-kit" kit)
