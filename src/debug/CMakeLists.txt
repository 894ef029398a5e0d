ptxng_library(debug cubin ptx ori)
