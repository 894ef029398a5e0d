ptxng_library(phases lower opt warp sched regalloc scoreboard emit)
