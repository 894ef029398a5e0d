add_test(NAME package COMMAND Python3::Interpreter -B "${CMAKE_CURRENT_SOURCE_DIR}/package_test.py" --build
                              "${PROJECT_BINARY_DIR}")
# A sanitizer's build links only with programs that use the same one, and needs its shared libraries.
if(NOT PTXNG_STATIC)
  set_tests_properties(package PROPERTIES DISABLED ON)
endif()
