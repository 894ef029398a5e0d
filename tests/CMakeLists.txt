find_package(Catch2 2.13 REQUIRED)
# Optimising the tests themselves would take longer than it saves.
add_compile_options($<$<CONFIG:Release>:-O0>)
ptxng_add_subfolders()
