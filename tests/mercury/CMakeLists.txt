ptxng_test(mercury mercury cubin check)
add_dependencies(test-mercury cubin-dis)
