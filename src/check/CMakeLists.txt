ptxng_library(check mercury target cubin)
