include(script.cmake)
