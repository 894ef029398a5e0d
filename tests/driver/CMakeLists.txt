ptxng_test(driver driver)
add_dependencies(test-driver ptxas-ng cubin-dis cubin-diff)
