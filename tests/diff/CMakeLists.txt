ptxng_test(diff diff driver)
add_dependencies(test-diff cubin-diff ptxas-ng)
