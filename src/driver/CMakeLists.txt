ptxng_library(driver phases debug cubin check)
set_source_files_properties(api.cpp PROPERTIES COMPILE_DEFINITIONS "PTXNG_VERSION=\"${PROJECT_VERSION}\"")
