find_library(TBB_LIBRARY tbb REQUIRED)
target_link_libraries(queue PRIVATE "${TBB_LIBRARY}")
# Payloads are written as bytes and read as words.
target_compile_options(queue PRIVATE -fno-strict-aliasing)
