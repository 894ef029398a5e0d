ptxng_library(lower ptx analysis)
