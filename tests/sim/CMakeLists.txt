ptxng_test(sim sim)
add_dependencies(test-sim cubin-run stand-in-driver)

add_library(stand-in-driver MODULE stand_in/driver.cpp)
target_compile_options(stand-in-driver PRIVATE -Wall -Wextra)
set_target_properties(stand-in-driver PROPERTIES OUTPUT_NAME cuda SUFFIX .so.1 LIBRARY_OUTPUT_DIRECTORY
                                                                              "${PROJECT_BINARY_DIR}/bin/stand-in")
# A launcher may add a precompiled header, which would not suit position-independent code.
set_target_properties(stand-in-driver PROPERTIES CXX_COMPILER_LAUNCHER "")
