ptxng_library(explain regalloc debug)
