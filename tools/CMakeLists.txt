ptxng_add_subfolders()
