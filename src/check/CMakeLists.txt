ptxng_library(check mercury target cubin)

set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS sm90_seen.txt)
file(STRINGS sm90_seen.txt traits REGEX "^[^#]")
list(SORT traits)
list(JOIN traits "\",\n\"" traits)
file(CONFIGURE OUTPUT sm90_seen.inc CONTENT "\"@traits@\"\n" @ONLY)
target_include_directories(ptxng_check PRIVATE "${CMAKE_CURRENT_BINARY_DIR}/..")
