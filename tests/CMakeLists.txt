find_package(Catch2 2.13 REQUIRED)
# Optimising Catch2's macros further would take longer than it saves.
add_compile_options($<$<CONFIG:Release>:-O1>)
ptxng_add_subfolders()
