# A host's project, which builds FEED with the Stoker of the git repository at URL.
cmake_minimum_required(VERSION 3.22)
project(host LANGUAGES CXX)

include(FetchContent)
FetchContent_Declare(stoker GIT_REPOSITORY "${URL}" GIT_TAG main)
FetchContent_MakeAvailable(stoker)
find_package(Threads REQUIRED)

add_executable(feed "${FEED}")
target_link_libraries(feed PRIVATE stoker::stoker Threads::Threads)
