ptxng_library(lower cubin ptx analysis)
