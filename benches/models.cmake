include(script.cmake)

# Only this suite needs the models, which take a gigabyte and some minutes to prepare.
set(zoo resnet18 resnet50 mobilenetv3 vit minilm minilm-int8 whisper-encoder distilgpt2 piper)
list(TRANSFORM zoo PREPEND zoo/)
execute_process(COMMAND python3 -B "${checkout}/scripts/need.py" onnxruntime-headers ${zoo} COMMAND_ERROR_IS_FATAL ANY)

add_executable(models_stoker models/stoker.cpp)
target_link_libraries(models_stoker PRIVATE stoker::stoker)

# The wheel's library has its whole version in its file's name, and the loader looks for its soname.
set(tools "${checkout}/target/tools")
file(GLOB library "${tools}/frameworks/lib/python3.??/site-packages/onnxruntime/capi/libonnxruntime.so.*")
set(soname "${CMAKE_CURRENT_BINARY_DIR}/libonnxruntime.so.1")
file(CREATE_LINK "${library}" "${soname}" SYMBOLIC)
file(GLOB_RECURSE header "${tools}/onnxruntime/include/onnxruntime_cxx_api.h")
cmake_path(GET header PARENT_PATH headers)
add_executable(models_onnxruntime models/onnxruntime.cpp)
target_include_directories(models_onnxruntime SYSTEM PRIVATE "${headers}" "${PACKAGE_DIR}/include")
target_link_libraries(models_onnxruntime PRIVATE "${soname}")

add_dependencies(models models_stoker models_onnxruntime)
target_compile_definitions(models PRIVATE "PROGRAMS=\"${CMAKE_CURRENT_BINARY_DIR}\"")
