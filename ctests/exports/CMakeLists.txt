# Every export, given bad arguments and raced with releases; and every limit.

# The library loads them by path. `complete` has streams of its own, and `slow` has kernels.
foreach(plugin complete slow)
  add_library(${plugin} MODULE $<IF:$<STREQUAL:${plugin},slow>,slow_plugin.c,../device/odd_plugin.c>)
  target_compile_definitions(${plugin} PRIVATE _GNU_SOURCE)
  target_include_directories(${plugin} PRIVATE "${PACKAGE_DIR}/include")
  target_link_libraries(${plugin} PRIVATE ${CMAKE_DL_LIBS})
  set_target_properties(${plugin} PROPERTIES PREFIX "")
endforeach()

add_custom_command(OUTPUT table.cpp
  COMMAND "${CMAKE_COMMAND}" -E env "PYTHONPATH=${CHECKOUT}/python"
          "${PYTHON}" -B "${CMAKE_CURRENT_SOURCE_DIR}/table.py" "${CMAKE_CURRENT_BINARY_DIR}/table.cpp"
  DEPENDS table.py "${CHECKOUT}/python/header.py" "${CHECKOUT}/include/stoker.h")

file(GLOB recipes CONFIGURE_DEPENDS recipes/*.cpp)
add_library(exports_recipes OBJECT fixture.cpp ${recipes} table.cpp)
set_target_properties(exports_recipes PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_compile_definitions(exports_recipes PUBLIC _GNU_SOURCE "PLUGINS=\"${CMAKE_CURRENT_BINARY_DIR}\"")
target_include_directories(exports_recipes PUBLIC . ..)
target_link_libraries(exports_recipes PUBLIC stoker::stoker)
add_dependencies(exports_recipes complete slow)

foreach(topic arguments releases limits)
  stoker_add_test(exports_${topic} ${topic}.cpp)
  target_link_libraries(exports_${topic} PRIVATE exports_recipes)
endforeach()
