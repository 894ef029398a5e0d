# test-robust replays kept cases through the targets, so every build has them.
add_library(ptxng_fuzz_targets STATIC targets.cpp)
target_link_libraries(ptxng_fuzz_targets PUBLIC ptxng_driver ptxng_diff ptxng_sim)
target_include_directories(ptxng_fuzz_targets PUBLIC "${PROJECT_SOURCE_DIR}/tests")
target_compile_definitions(ptxng_fuzz_targets PRIVATE "PTXNG_SOURCE_DIR=\"${PROJECT_SOURCE_DIR}\"")

# Instrumenting the mutators would only slow the fuzzer and mislead it.
add_library(ptxng_fuzz_hooks OBJECT hooks.cpp ptx_mutator.cpp ../ptx/sweep_cases.cpp)
target_link_libraries(ptxng_fuzz_hooks PUBLIC ptxng_fuzz_targets)
target_compile_options(ptxng_fuzz_hooks PRIVATE -fno-sanitize=all)

if(CMAKE_CXX_FLAGS MATCHES "fuzzer-no-link")
  add_executable(libfuzzer)
  target_link_libraries(libfuzzer PRIVATE ptxng_fuzz_hooks)
  target_link_options(libfuzzer PRIVATE -fsanitize=fuzzer)
endif()
