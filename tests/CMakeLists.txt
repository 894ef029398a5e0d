find_package(Catch2 2.13 REQUIRED)
ptxng_add_subfolders()
