ptxng_library(ptx support)
