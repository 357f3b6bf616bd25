# Groups, each case on the embedded server and on Redis.
foreach(name addresses calls endings scale server)
  stoker_add_test(group_${name} ${name}.cpp)
endforeach()
set_tests_properties(group_scale PROPERTIES RUN_SERIAL ON)
