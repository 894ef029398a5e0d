ptxng_library(profile cubin)
