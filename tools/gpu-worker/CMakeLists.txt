add_executable(gpu-worker main.cpp)
target_link_libraries(gpu-worker PRIVATE ptxng_sim)
# A wholly static program cannot load the driver's library, so this one takes the C library from its machine.
target_link_options(gpu-worker PRIVATE -static-libstdc++ -static-libgcc)
