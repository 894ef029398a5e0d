add_executable(measure-timing main.cpp proof.cpp)
target_link_libraries(measure-timing PRIVATE ptxng_check)
