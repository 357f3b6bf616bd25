# Installs the package, moves it, and then uses it in each way that a host can.
set(moved "${CMAKE_CURRENT_BINARY_DIR}/moved prefix")
set(script "${PYTHON}" -B "${CMAKE_CURRENT_SOURCE_DIR}/package.py")
# Setting CC or HOST_CC would make Cargo build its C dependencies again.
set(environment "PREFIX=${moved}" "PROFILE=${PROFILE}" "TEST_CC=${CMAKE_C_COMPILER}" "TEST_CXX=${CMAKE_CXX_COMPILER}")

add_test(NAME package_install COMMAND ${script} Install)
set_tests_properties(package_install PROPERTIES ENVIRONMENT "${environment}" FIXTURES_SETUP package)

set(groups Library Headers FindPackage PkgConfig)
if(PROFILE STREQUAL release)
  list(APPEND groups Release)
endif()
foreach(group IN LISTS groups)
  string(TOLOWER "package_${group}" name)
  add_test(NAME ${name} COMMAND ${script} ${group})
  set_tests_properties(${name} PROPERTIES ENVIRONMENT "${environment}" FIXTURES_REQUIRED package)
endforeach()

# Not linked with the library: it must not be there before dlopen.
add_executable(package_loading loading.c)
target_compile_definitions(package_loading PRIVATE _GNU_SOURCE "LIBRARY=\"${moved}/lib/libstoker.so.1\"")
target_include_directories(package_loading PRIVATE .. "${PACKAGE_DIR}/include")
target_link_libraries(package_loading PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
add_test(NAME package_loading COMMAND package_loading)
set_tests_properties(package_loading PROPERTIES
  ENVIRONMENT_MODIFICATION "LD_LIBRARY_PATH=path_list_prepend:${STANDIN_DIR}" FIXTURES_REQUIRED package)
