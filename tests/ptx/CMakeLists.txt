ptxng_test(ptx ptx)
