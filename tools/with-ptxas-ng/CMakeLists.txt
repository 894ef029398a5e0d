# The script looks for ptxas-ng beside itself.
configure_file(with-ptxas-ng "${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/with-ptxas-ng" COPYONLY)
install(PROGRAMS with-ptxas-ng TYPE BIN)
ptxng_manual(with-ptxas-ng ptxas-ng)
