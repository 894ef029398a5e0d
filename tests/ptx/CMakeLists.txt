ptxng_test(ptx driver check)
