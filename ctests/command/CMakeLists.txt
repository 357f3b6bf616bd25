# The subcommands whose tests need Python's packages.
add_test(NAME model_command COMMAND "${CHECKOUT}/target/tools/python/bin/python" -B
  "${CMAKE_CURRENT_SOURCE_DIR}/model.py" "${PACKAGE_DIR}/bin/stoker")
