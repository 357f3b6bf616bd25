# Takes Stoker in each way that the docs offer, outside the checkout, and runs the main job with it.
set(environment "PREFIX=${PACKAGE_DIR}" "TEST_CC=${CMAKE_C_COMPILER}" "TEST_CXX=${CMAKE_CXX_COMPILER}"
                "PYTHONPATH=${CHECKOUT}/ctests/package")

set(groups Dlopen)
if(PROFILE STREQUAL release)
  list(APPEND groups Dist Pip FetchContent Cargo)
endif()
foreach(group IN LISTS groups)
  string(TOLOWER "installs_${group}" name)
  add_test(NAME ${name} COMMAND "${PYTHON}" -B "${CMAKE_CURRENT_SOURCE_DIR}/installs.py" ${group})
  set_tests_properties(${name} PROPERTIES ENVIRONMENT "${environment}")
  if(group MATCHES "Pip|FetchContent|Cargo")
    set_tests_properties(${name} PROPERTIES RESOURCE_LOCK installs_cargo_folder)
  endif()
endforeach()
