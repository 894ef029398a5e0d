ptxng_library(warpgroup warp)
