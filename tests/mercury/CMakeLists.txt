ptxng_test(mercury mercury cubin)
