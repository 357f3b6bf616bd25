# Everything at once, with kills. ctests/CMakeLists.txt adds this folder, and runs it for three seconds.
stoker_add_test(soak_on_standin soak.cpp)
