ptxng_program(cubin-dis mercury cubin)
