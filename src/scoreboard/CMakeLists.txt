ptxng_library(scoreboard analysis)
