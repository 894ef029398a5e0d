ptxng_library(cubin support)
