set(cargo_target "${PROJECT_SOURCE_DIR}/../target/iceoryx2")
set(peer "${cargo_target}/release/libiceoryx2_peer.so")
add_custom_target(iceoryx2_peer
  COMMAND cargo build --quiet --locked --release --target-dir "${cargo_target}"
  BYPRODUCTS "${peer}"
  WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}/iceoryx2"
  COMMENT "Building iceoryx2, which takes minutes the first time"
  VERBATIM)
add_dependencies(process iceoryx2_peer)
target_link_libraries(process PRIVATE "${peer}")
target_compile_options(process PRIVATE -fno-strict-aliasing)
