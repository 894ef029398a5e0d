ptxng_library(scoreboard sched)
