ptxng_library(regalloc analysis)
