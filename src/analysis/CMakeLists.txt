ptxng_library(analysis ori)
