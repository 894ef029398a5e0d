ptxng_test(cubin cubin)
