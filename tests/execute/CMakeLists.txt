ptxng_test(execute driver sim)
