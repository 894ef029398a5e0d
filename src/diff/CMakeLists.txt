ptxng_library(diff cubin mercury target)
