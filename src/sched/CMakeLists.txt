ptxng_library(sched analysis opt)
