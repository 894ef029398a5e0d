ptxng_test(execute sim)
