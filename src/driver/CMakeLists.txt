ptxng_library(driver phases cubin)
