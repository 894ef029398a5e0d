ptxng_library(warp analysis)
