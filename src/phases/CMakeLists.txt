ptxng_library(phases lower opt warp warpgroup sched regalloc scoreboard emit explain profile)
