ptxng_test(recipes driver sim)
add_dependencies(test-recipes ptxas-ng cubin-run)
