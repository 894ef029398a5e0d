ptxng_library(check mercury target cubin)

set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS seen.txt)
file(STRINGS seen.txt traits REGEX "^[^#]")
list(SORT traits)
list(JOIN traits "\\n\"\n\"" traits)
file(CONFIGURE OUTPUT seen.inc CONTENT "\"@traits@\\n\"\n" @ONLY)
target_include_directories(ptxng_check PRIVATE "${CMAKE_CURRENT_BINARY_DIR}/..")
