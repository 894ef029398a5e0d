ptxng_library(emit analysis)
