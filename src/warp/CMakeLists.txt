ptxng_library(warp opt)
