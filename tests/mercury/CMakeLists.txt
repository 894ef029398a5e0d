ptxng_test(mercury mercury cubin)
add_dependencies(test-mercury cubin-dis)
