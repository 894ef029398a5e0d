ptxng_test(regalloc regalloc)
