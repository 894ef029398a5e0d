add_test(NAME terminal COMMAND Python3::Interpreter -B "${CMAKE_CURRENT_SOURCE_DIR}/terminal_test.py" $<TARGET_FILE:ptxas-ng>)
