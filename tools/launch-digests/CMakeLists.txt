add_executable(launch-digests main.cpp)
target_link_libraries(launch-digests PRIVATE ptxng_sim)
