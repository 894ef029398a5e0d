ptxng_library(lower cubin debug ptx analysis)
