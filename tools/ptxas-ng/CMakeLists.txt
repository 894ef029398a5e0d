ptxng_program(ptxas-ng driver)
target_link_options(ptxas-ng PRIVATE LINKER:--build-id)
ptxng_link_statically(ptxas-ng)
