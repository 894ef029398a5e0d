ptxng_library(sched analysis)
