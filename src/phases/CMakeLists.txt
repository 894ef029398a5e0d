ptxng_library(phases lower opt sched regalloc scoreboard emit)
