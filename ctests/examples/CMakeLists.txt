# Builds examples/ with the tests' warnings, and runs it as a user would.
add_subdirectory("${CHECKOUT}/examples" programs)
get_directory_property(programs DIRECTORY "${CHECKOUT}/examples" BUILDSYSTEM_TARGETS)
add_custom_target(examples)
add_dependencies(examples ${programs})
foreach(program IN LISTS programs)
  target_compile_options(${program} PRIVATE -O2)
endforeach()

set(groups Digits Standin BadData Fashion)
if(PROFILE STREQUAL release)
  list(APPEND groups Demo)
endif()
foreach(group IN LISTS groups)
  string(TOLOWER "feed_${group}" name)
  add_test(NAME ${name} COMMAND "${PYTHON}" -B "${CMAKE_CURRENT_SOURCE_DIR}/feed.py" ${group})
  set_tests_properties(${name} PROPERTIES ENVIRONMENT "FEED=$<TARGET_FILE:feed>;STANDIN=${STANDIN_DIR}")
endforeach()

foreach(group Digits Fashion OpenCl)
  string(TOLOWER "train_${group}" name)
  add_test(NAME ${name} COMMAND "${PYTHON}" -B "${CMAKE_CURRENT_SOURCE_DIR}/train.py" ${group})
  set_tests_properties(${name} PROPERTIES ENVIRONMENT "TRAIN=$<TARGET_FILE:train>")
endforeach()

add_test(NAME data_parallel_example COMMAND "${PYTHON}" -B "${CMAKE_CURRENT_SOURCE_DIR}/data_parallel.py")
set_tests_properties(data_parallel_example PROPERTIES
  ENVIRONMENT "DATA_PARALLEL=${CMAKE_CURRENT_BINARY_DIR}/programs/data_parallel")

add_test(NAME cache_example COMMAND sh -c [[("$0" && "$0") | sort | uniq -c | tr -s ' \n' ' ']] $<TARGET_FILE:cache>)
set_tests_properties(cache_example PROPERTIES PASS_REGULAR_EXPRESSION "^ 1 computed( 2 rank [0-3]: 78498 primes)+ \n?$")

add_test(NAME workers_example COMMAND workers "${CHECKOUT}/examples/data/digits")
set_tests_properties(workers_example PROPERTIES PASS_REGULAR_EXPRESSION
  "clean run: 1437 images[^\n]*killed: 0\n.*disturbed run: 1437 images[^\n]*killed: 1\nthe two runs are equal")

add_test(NAME serve_example COMMAND "${CHECKOUT}/target/tools/python/bin/python" -B
  "${CMAKE_CURRENT_SOURCE_DIR}/serve.py" $<TARGET_FILE:serve>
  "${CHECKOUT}/target/tools/models/Xenova/all-MiniLM-L6-v2/onnx/model.onnx")

add_test(NAME fine_tune_example COMMAND "${CHECKOUT}/target/tools/python/bin/python" -B
  "${CMAKE_CURRENT_SOURCE_DIR}/fine_tune.py" $<TARGET_FILE:fine_tune>)

add_test(NAME tune_example COMMAND "${PYTHON}" -B "${CMAKE_CURRENT_SOURCE_DIR}/tune.py" $<TARGET_FILE:tune>)

stoker_add_test(ranks_example ranks.cpp)
set_tests_properties(ranks_example PROPERTIES ENVIRONMENT "RANKS=$<TARGET_FILE:ranks>")
