# The platform's probes. libtop needs libmiddle, which needs libbottom; only libtop says where to look. liborphan
# uses libbottom's symbol without naming libbottom.
foreach(name bottom middle top orphan)
  add_library(${name} SHARED chain.c)
  target_compile_definitions(${name} PRIVATE NAME=${name})
  set_target_properties(${name} PROPERTIES SOVERSION 1 SKIP_BUILD_RPATH ON)
endforeach()
target_compile_definitions(middle PRIVATE NEXT=bottom)
target_compile_definitions(orphan PRIVATE NEXT=bottom)
target_compile_definitions(top PRIVATE NEXT=middle)
target_link_libraries(middle PRIVATE bottom)
target_link_libraries(top PRIVATE middle "-Wl,-rpath,'$ORIGIN/private'")

stoker_add_test(platform platform.cpp)
target_compile_definitions(platform PRIVATE "LIBRARIES=\"${CMAKE_CURRENT_BINARY_DIR}\"")
