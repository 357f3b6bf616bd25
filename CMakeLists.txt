# For add_subdirectory and FetchContent: has Cargo build the library, and defines stoker::stoker and stoker::static
# as find_package(stoker) does. Tests, examples and benchmarks are separate projects, which the Makefile drives.
cmake_minimum_required(VERSION 3.22)

file(STRINGS "${CMAKE_CURRENT_LIST_DIR}/Cargo.toml" version REGEX "^version = " LIMIT_COUNT 1)
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" version "${version}")
project(stoker VERSION ${version} LANGUAGES C)

find_program(STOKER_CARGO cargo HINTS "$ENV{CARGO_HOME}/bin" "$ENV{HOME}/.cargo/bin" REQUIRED)
set(STOKER_CARGO_TARGET_DIR "${PROJECT_BINARY_DIR}/cargo" CACHE PATH "Where Cargo builds")
set(STOKER_CARGO_FLAGS "" CACHE STRING "A list of further arguments to cargo build, such as --no-default-features")
option(STOKER_INSTALL "Install Stoker along with this project" ${PROJECT_IS_TOP_LEVEL})

set(package "${PROJECT_BINARY_DIR}/package")
add_custom_target(stoker_package ALL
  COMMAND "${STOKER_CARGO}" build --locked --release --target-dir "${STOKER_CARGO_TARGET_DIR}"
          ${STOKER_CARGO_FLAGS}
  COMMAND "${CMAKE_COMMAND}" -E env "CARGO=${STOKER_CARGO}" "${PROJECT_SOURCE_DIR}/scripts/notices"
          "${STOKER_CARGO_TARGET_DIR}/release"
  COMMAND "${PROJECT_SOURCE_DIR}/scripts/install" "${STOKER_CARGO_TARGET_DIR}/release" "${package}"
  BYPRODUCTS "${package}/lib/libstoker.so.${PROJECT_VERSION_MAJOR}" "${package}/lib/libstoker.a"
  WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}"
  USES_TERMINAL VERBATIM)

# CMake refuses an imported target whose include folder does not exist yet.
file(MAKE_DIRECTORY "${package}/include")
include(cmake/stoker-targets.cmake)
stoker_import_targets("${package}" ${PROJECT_VERSION_MAJOR} GLOBAL)
add_dependencies(stoker::stoker stoker_package)
add_dependencies(stoker::static stoker_package)

if(STOKER_INSTALL)
  install(DIRECTORY "${package}/" DESTINATION . USE_SOURCE_PERMISSIONS)
endif()
