add_executable(measure-timing main.cpp)
target_link_libraries(measure-timing PRIVATE ptxng_check)
