# Each NAME.cpp here is a suite, linked with the installed shared library. NAME.cmake, if there is one, links the
# target NAME with its peers. `make bench` configures and runs them.
cmake_minimum_required(VERSION 3.22)
project(stoker_benchmarks LANGUAGES C CXX)

set(PACKAGE_DIR "" CACHE PATH "Where the package is installed")
set(ONLY "" CACHE STRING "SUITES or SUITES/ROWS, each a regular expression")
set(QUICK "" CACHE STRING "Anything but empty asks for fewer and shorter rounds")

find_package(stoker 1 REQUIRED PATHS "${PACKAGE_DIR}" NO_DEFAULT_PATH)
find_package(Threads REQUIRED)

# Where the peers' headers are when they were fetched without root.
include_directories(SYSTEM ../target/tools/root/usr/include)

set(CMAKE_CXX_STANDARD 17)
# Peers that are headers get all that this processor has, and nobody pays for a jump through the PLT.
add_compile_options(-O3 -DNDEBUG -march=native -fno-plt -Wall -Wextra -Werror)

string(REGEX MATCH "^([^/]*)/?(.*)$" _ "${ONLY}/")
set(suites "${CMAKE_MATCH_1}")
string(REGEX REPLACE "/$" "" rows "${CMAKE_MATCH_2}")
set(arguments "${rows}")
if(NOT QUICK STREQUAL "")
  list(APPEND arguments --quick)
endif()

file(GLOB sources CONFIGURE_DEPENDS RELATIVE "${PROJECT_SOURCE_DIR}" *.cpp)
set(commands "")
foreach(source IN LISTS sources)
  cmake_path(GET source STEM name)
  if(name MATCHES "${suites}")
    add_executable(${name} ${source})
    target_link_libraries(${name} PRIVATE stoker::stoker Threads::Threads)
    include(${name}.cmake OPTIONAL)
    list(APPEND commands COMMAND ${name} ${arguments})
  endif()
endforeach()
if(NOT commands)
  message(FATAL_ERROR "No suite matches ${suites}; there are ${sources}")
endif()

add_custom_target(run ${commands} USES_TERMINAL VERBATIM)
