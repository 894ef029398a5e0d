ptxng_library(test_common support)
# Like the tests it is not optimised, which the precompiled headers are.
set_target_properties(ptxng_test_common PROPERTIES DISABLE_PRECOMPILE_HEADERS ON)
target_link_libraries(ptxng_test_common PUBLIC Catch2::Catch2)
target_include_directories(ptxng_test_common PUBLIC "${PROJECT_SOURCE_DIR}/tests")
set_source_files_properties(
  environment.cpp PROPERTIES COMPILE_DEFINITIONS
                             "PTXNG_SOURCE_DIR=\"${PROJECT_SOURCE_DIR}\";PTXNG_BIN_DIR=\"${PROJECT_BINARY_DIR}/bin\"")
