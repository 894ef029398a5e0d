ptxng_test(debug driver sim)
