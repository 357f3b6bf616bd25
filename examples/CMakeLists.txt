# Each file here is one program, built as any host would build it: against the installed package.
cmake_minimum_required(VERSION 3.22)
project(stoker_examples LANGUAGES C CXX)

find_package(stoker 1 REQUIRED)
find_package(Threads REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.c *.cpp)
find_package(MPI QUIET COMPONENTS C)
if(NOT MPI_C_FOUND)
  list(FILTER sources EXCLUDE REGEX "/data_parallel.cpp$")
endif()
foreach(source IN LISTS sources)
  cmake_path(GET source STEM name)
  add_executable(${name} "${source}")
  target_compile_features(${name} PRIVATE c_std_11 cxx_std_17)
  target_compile_definitions(${name} PRIVATE _GNU_SOURCE)
  target_link_libraries(${name} PRIVATE stoker::stoker Threads::Threads)
endforeach()

if(MPI_C_FOUND)
  target_link_libraries(data_parallel PRIVATE MPI::MPI_C)
endif()
