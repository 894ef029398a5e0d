ptxng_test(check check)
add_dependencies(test-check cubin-check)
