# A host's project, which takes Stoker from SOURCE if that is set, and else finds VERSION of it installed.
cmake_minimum_required(VERSION 3.22)
project(host LANGUAGES C)

if(SOURCE)
  add_subdirectory("${SOURCE}" stoker)
else()
  find_package(stoker ${VERSION} REQUIRED)
  # As happens when two of a host's dependencies both want it.
  find_package(stoker REQUIRED)
endif()

add_executable(with_shared host.c)
target_link_libraries(with_shared PRIVATE stoker::stoker)

add_executable(with_static host.c)
target_link_libraries(with_static PRIVATE stoker::static)

add_library(module MODULE host.c)
target_link_libraries(module PRIVATE stoker::static)
