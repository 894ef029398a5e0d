ptxng_test(gpu support)
add_dependencies(test-gpu ptxas-ng gpu-suite stand-in-driver test-execute)
target_sources(test-gpu PRIVATE ../../tools/gpu-suite/report.cpp)
target_include_directories(test-gpu PRIVATE ../../tools)
