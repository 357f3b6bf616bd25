# The kit's own programs, and its layout. ctests/cuda adds this folder, and installs the tests itself.

add_executable(kit_upload upload.cpp)
target_compile_options(kit_upload PRIVATE -O2)
target_include_directories(kit_upload PRIVATE "${CHECKOUT}/ctests" "${CHECKOUT}/benches")

add_executable(kit_feed "${CHECKOUT}/examples/feed.cpp")

foreach(program upload feed)
  set_target_properties(kit_${program} PROPERTIES OUTPUT_NAME ${program})
  target_link_libraries(kit_${program} PRIVATE stoker::stoker Threads::Threads ${CMAKE_DL_LIBS})
  install(TARGETS kit_${program} DESTINATION bin COMPONENT gpu-kit)
endforeach()

install(PROGRAMS run.py DESTINATION . COMPONENT gpu-kit)
install(FILES README.md DESTINATION . COMPONENT gpu-kit)
install(FILES spin.ptx torch_peer.py DESTINATION bin COMPONENT gpu-kit)
install(DIRECTORY "${CHECKOUT}/data/digits" DESTINATION data COMPONENT gpu-kit)
