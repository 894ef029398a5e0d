ptxng_test(driver diff driver)
add_dependencies(test-driver ptxas-ng cubin-dis cubin-diff)
