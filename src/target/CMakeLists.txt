ptxng_library(target mercury)
