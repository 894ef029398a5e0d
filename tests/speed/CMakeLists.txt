ptxng_test(speed driver)
add_dependencies(test-speed ptxas-ng)
