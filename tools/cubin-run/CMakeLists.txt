ptxng_program(cubin-run sim)
