# The kit's own programs, and its layout. ctests/cuda adds this folder, and installs the tests itself.

foreach(bench upload step)
  add_executable(kit_${bench} ${bench}.cpp)
  target_compile_options(kit_${bench} PRIVATE -O2)
  target_include_directories(kit_${bench} PRIVATE "${CHECKOUT}/ctests" "${CHECKOUT}/benches")
endforeach()

foreach(example feed train)
  add_executable(kit_${example} "${CHECKOUT}/examples/${example}.cpp")
endforeach()

foreach(program upload step feed train)
  set_target_properties(kit_${program} PROPERTIES OUTPUT_NAME ${program})
  target_link_libraries(kit_${program} PRIVATE stoker::stoker Threads::Threads ${CMAKE_DL_LIBS})
  install(TARGETS kit_${program} DESTINATION bin COMPONENT gpu-kit)
endforeach()

install(PROGRAMS run.py DESTINATION . COMPONENT gpu-kit)
install(FILES README.md DESTINATION . COMPONENT gpu-kit)
install(FILES spin.ptx torch_peer.py DESTINATION bin COMPONENT gpu-kit)
install(DIRECTORY "${CHECKOUT}/data/digits" DESTINATION data COMPONENT gpu-kit)
install(DIRECTORY "${CHECKOUT}/python/stoker" DESTINATION python COMPONENT gpu-kit PATTERN __pycache__ EXCLUDE)
foreach(file conftest applications test_onnx_cases test_gradients)
  install(FILES "${CHECKOUT}/python/tests/${file}.py" DESTINATION python/tests COMPONENT gpu-kit)
endforeach()
