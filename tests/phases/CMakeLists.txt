ptxng_test(phases phases)
