# What each release promised: see docs/compatibility.md. Nothing in a release's folder is ever edited.

function(add_python_test name)
  add_test(NAME ${name} COMMAND "${CHECKOUT}/target/tools/python/bin/python" -B ${ARGN})
  set_tests_properties(${name} PROPERTIES ENVIRONMENT_MODIFICATION
    "LD_LIBRARY_PATH=path_list_prepend:${PACKAGE_DIR}/lib;PYTHONPATH=set:${CHECKOUT}/python")
endfunction()

add_python_test(frozen_record "${CMAKE_CURRENT_SOURCE_DIR}/record.py" "${PACKAGE_DIR}")

stoker_add_test(frozen_stored stored.cpp)

foreach(release 1.0)
  set(folder "${CMAKE_CURRENT_SOURCE_DIR}/${release}")
  set(name frozen_${release})

  # With the release's own header, a program stands for an old binary. With today's, for old source that is built again.
  foreach(header kept current)
    set(include "$<IF:$<STREQUAL:${header},kept>,${folder},${PACKAGE_DIR}>/include")
    add_library(${name}_plugin_${header} MODULE "${folder}/plugin.c")
    target_include_directories(${name}_plugin_${header} PRIVATE "${include}")
    stoker_add_test(${name}_client_${header} "${folder}/client.c")
    target_include_directories(${name}_client_${header} BEFORE PRIVATE "${include}")
    target_compile_definitions(${name}_client_${header} PRIVATE "PLUGIN=\"$<TARGET_FILE:${name}_plugin_${header}>\""
                               $<$<STREQUAL:${header},kept>:KEPT_HEADER>)
  endforeach()
  add_test(NAME ${name}_plugin COMMAND "${PACKAGE_DIR}/bin/stoker" check frozen
    --plugin $<TARGET_FILE:${name}_plugin_kept>)

  stoker_add_test(${name}_wrapper "${folder}/wrapper.cpp")
  # It ignores an Outcome, and a release does not promise that a compiler finds nothing new to warn of.
  target_compile_options(${name}_wrapper PRIVATE -Wno-unused-result)
  add_python_test(${name}_python "${folder}/client.py")
endforeach()
