ptxng_library(sim mercury target cubin profile)
