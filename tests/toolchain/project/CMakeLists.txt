# An ordinary CUDA project, which knows nothing of ptxas-ng.
cmake_minimum_required(VERSION 3.25)
project(demo LANGUAGES CUDA)
set(CMAKE_CUDA_STANDARD 17)

add_library(squares STATIC squares.cu square.cu)
set_target_properties(squares PROPERTIES CUDA_SEPARABLE_COMPILATION ON CUDA_RESOLVE_DEVICE_SYMBOLS ON)

add_executable(small main.cu)
target_link_libraries(small PRIVATE squares)

add_executable(demo main.cu cub_sums.cu thrust_sums.cu)
target_compile_definitions(demo PRIVATE WITH_LIBRARIES)
target_link_libraries(demo PRIVATE squares)
