cmake_path(GET PROJECT_SOURCE_DIR PARENT_PATH checkout)
target_compile_definitions(${name} PRIVATE "CHECKOUT=\"${checkout}\"" "PACKAGE_DIR=\"${PACKAGE_DIR}\"")
