ptxng_library(opt analysis)
