ptxng_library(support)
