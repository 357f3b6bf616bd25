find_path(LMDB_INCLUDE_DIR lmdb.h REQUIRED)
find_library(LMDB_LIBRARY lmdb REQUIRED)
target_include_directories(cache SYSTEM PRIVATE "${LMDB_INCLUDE_DIR}")
target_link_libraries(cache PRIVATE "${LMDB_LIBRARY}")
