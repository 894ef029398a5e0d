ptxng_library(mercury support)
