ptxng_program(cubin-diff diff)
