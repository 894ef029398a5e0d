ptxng_test(link sim)
