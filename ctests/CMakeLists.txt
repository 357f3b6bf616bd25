# The C and C++ tests, built against the installed package. `make ctest` configures and runs them.
#
# In base, cache, compile, queue and tune, each source file is one test: queue/input.cpp is `queue_input_cpp`,
# queue/queue.cpp is `queue_cpp`, and base/fork.cpp is `fork_cpp`. A folder with a CMakeLists.txt adds its own tests,
# and may use these variables and stoker_add_test.
#
# A test whose name contains "faults" runs on the library with fault hooks, and one whose name contains "standin" finds
# the stand-in CUDA driver.
cmake_minimum_required(VERSION 3.22)
project(stoker_tests LANGUAGES C CXX)

cmake_path(GET PROJECT_SOURCE_DIR PARENT_PATH CHECKOUT)
set(STANDIN_DIR "${CHECKOUT}/target/standin")
set(FAULTS_DIR "${CHECKOUT}/target/faults")
set(CUDA_INCLUDE_DIR "${CHECKOUT}/target/tools/cuda-include" CACHE PATH "" FORCE)
set(PACKAGE_DIR "" CACHE PATH "Where the package is installed")
set(PROFILE release CACHE STRING "The Cargo profile that built it")
set(ONLY "" CACHE STRING "A regular expression: the target `chosen` builds the tests that match it")
set(SANITIZER "" CACHE STRING "asan or tsan, if the package was built for one")

find_package(stoker 1 REQUIRED PATHS "${PACKAGE_DIR}" NO_DEFAULT_PATH)
find_package(Threads REQUIRED)
find_program(PYTHON python3 REQUIRED)
enable_testing()

set(CMAKE_C_STANDARD 11)
set(CMAKE_CXX_STANDARD 17)
add_compile_options(-Wall -Wextra -Werror $<IF:$<BOOL:${SANITIZER}>,-g1,-g>)
# Unlike the older RPATH, a RUNPATH gives way to LD_LIBRARY_PATH, which is how a test gets the fault hooks.
add_link_options(LINKER:--enable-new-dtags)

set(LEFT_OUT "^$")
if(SANITIZER)
  # That library has the fault hooks.
  set(FAULTS_DIR "${PACKAGE_DIR}/lib")
  include(sanitizers/sanitizers.cmake)
endif()

# Builds one source file that uses check.h, and runs it as a test.
function(stoker_add_test name source)
  add_executable(${name} "${source}")
  target_compile_definitions(${name} PRIVATE _GNU_SOURCE "CHECKOUT=\"${CHECKOUT}\"" "PACKAGE_DIR=\"${PACKAGE_DIR}\"")
  target_include_directories(${name} PRIVATE "${CHECKOUT}/ctests")
  target_link_libraries(${name} PRIVATE stoker::stoker Threads::Threads ${CMAKE_DL_LIBS} m)
  add_test(NAME ${name} COMMAND ${name})
  set(change "LD_LIBRARY_PATH=path_list_prepend")
  if(name MATCHES faults)
    set_property(TEST ${name} APPEND PROPERTY ENVIRONMENT_MODIFICATION "${change}:${FAULTS_DIR}")
  endif()
  if(name MATCHES standin)
    set_property(TEST ${name} APPEND PROPERTY ENVIRONMENT_MODIFICATION "${change}:${STANDIN_DIR}")
  endif()
endfunction()

add_custom_target(chosen)
set(ignored "")

foreach(part base cache compile queue tune)
  file(GLOB sources CONFIGURE_DEPENDS RELATIVE "${PROJECT_SOURCE_DIR}" ${part}/*.c ${part}/*.cpp)
  foreach(source IN LISTS sources)
    string(REPLACE "${part}/${part}." "${part}." name "${source}")
    string(REPLACE "base/" "" name "${name}")
    string(MAKE_C_IDENTIFIER "${name}" name)
    stoker_add_test(${name} "${source}")
    if(name MATCHES "${LEFT_OUT}")
      list(APPEND ignored ${name})
    elseif(name MATCHES "${ONLY}")
      add_dependencies(chosen ${name})
    endif()
  endforeach()
endforeach()

# Nothing says which programs a folder's test runs, so choosing any of its tests builds all of them.
file(GLOB lists CONFIGURE_DEPENDS */CMakeLists.txt)
# cuda/CMakeLists.txt adds the GPU kit.
list(FILTER lists EXCLUDE REGEX "/gpu-kit/CMakeLists.txt$")
foreach(list IN LISTS lists)
  cmake_path(GET list PARENT_PATH folder)
  cmake_path(GET folder FILENAME name)
  add_subdirectory("${folder}" ${name})
  get_directory_property(tests DIRECTORY "${folder}" TESTS)
  get_directory_property(targets DIRECTORY "${folder}" BUILDSYSTEM_TARGETS)
  set(unfit ${tests})
  list(FILTER unfit INCLUDE REGEX "${LEFT_OUT}")
  list(APPEND ignored ${unfit})
  list(FILTER tests EXCLUDE REGEX "${LEFT_OUT}")
  list(FILTER targets EXCLUDE REGEX "${LEFT_OUT}")
  list(FILTER tests INCLUDE REGEX "${ONLY}")
  if(tests AND targets)
    add_dependencies(chosen ${targets})
  endif()
endforeach()

file(CONFIGURE OUTPUT CTestCustom.cmake CONTENT "set(CTEST_CUSTOM_TESTS_IGNORE ${ignored})\n")
