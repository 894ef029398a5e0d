ptxng_program(cubin-check check)
