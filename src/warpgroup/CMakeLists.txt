ptxng_library(warpgroup opt)
