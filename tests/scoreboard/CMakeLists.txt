ptxng_test(scoreboard scoreboard emit check)
