ptxng_test(explain driver)
add_dependencies(test-explain ptxas-ng)
