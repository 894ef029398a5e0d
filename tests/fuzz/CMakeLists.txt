find_package(Python3 3.10 REQUIRED COMPONENTS Interpreter)
add_test(NAME fuzz COMMAND Python3::Interpreter -B "${CMAKE_CURRENT_SOURCE_DIR}/fuzzer_test.py")
set_tests_properties(fuzz PROPERTIES ENVIRONMENT "PTXNG_BIN=${PROJECT_BINARY_DIR}/bin")
