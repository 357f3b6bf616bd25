# Defines stoker::stoker and stoker::static for the package laid out under `prefix`. Pass GLOBAL after `major` to
# make them visible in every directory.
function(stoker_import_targets prefix major)
  add_library(stoker::stoker SHARED IMPORTED ${ARGN})
  set_target_properties(stoker::stoker PROPERTIES
    IMPORTED_LOCATION "${prefix}/lib/libstoker.so.${major}"
    IMPORTED_SONAME "libstoker.so.${major}"
    INTERFACE_INCLUDE_DIRECTORIES "${prefix}/include")

  # A shared library that takes in the archive also takes in its threads and fork handlers, so it must stay loaded.
  add_library(stoker::static STATIC IMPORTED ${ARGN})
  set_target_properties(stoker::static PROPERTIES
    IMPORTED_LOCATION "${prefix}/lib/libstoker.a"
    INTERFACE_INCLUDE_DIRECTORIES "${prefix}/include"
    INTERFACE_LINK_LIBRARIES "pthread;dl;m;rt;util"
    INTERFACE_LINK_OPTIONS "LINKER:-z,nodelete")
endfunction()
