ptxng_library(ori mercury target)
