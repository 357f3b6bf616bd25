# The kit's own programs, and its layout. ctests/cuda adds this folder, and installs the tests itself.

foreach(program upload step write_at)
  add_executable(kit_${program} cases/${program}.cpp)
  target_compile_options(kit_${program} PRIVATE -O2)
  target_include_directories(kit_${program} PRIVATE "${CHECKOUT}/ctests" "${CHECKOUT}/benches")
endforeach()

foreach(example feed train)
  add_executable(kit_${example} "${CHECKOUT}/examples/${example}.cpp")
endforeach()

foreach(program upload step write_at feed train)
  set_target_properties(kit_${program} PROPERTIES OUTPUT_NAME ${program})
  target_link_libraries(kit_${program} PRIVATE stoker::stoker Threads::Threads ${CMAKE_DL_LIBS})
  install(TARGETS kit_${program} DESTINATION bin COMPONENT gpu-kit)
endforeach()

install(PROGRAMS run.py DESTINATION . COMPONENT gpu-kit)
install(FILES README.md machine.py results.py runner.py steps.py DESTINATION . COMPONENT gpu-kit)
install(DIRECTORY cases DESTINATION . COMPONENT gpu-kit FILES_MATCHING PATTERN *.py PATTERN __pycache__ EXCLUDE)
install(FILES cases/spin.ptx DESTINATION bin COMPONENT gpu-kit)
install(DIRECTORY "${CHECKOUT}/examples/data/digits" DESTINATION data COMPONENT gpu-kit)
install(DIRECTORY "${CHECKOUT}/python/stoker" DESTINATION python COMPONENT gpu-kit PATTERN __pycache__ EXCLUDE)
# Whole, so that a test finds whichever of its neighbours it imports.
install(DIRECTORY "${CHECKOUT}/python/tests" DESTINATION python COMPONENT gpu-kit PATTERN __pycache__ EXCLUDE)
