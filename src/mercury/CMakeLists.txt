ptxng_library(mercury support)

set(scripts "${PROJECT_SOURCE_DIR}/tools/isa")
file(GLOB descriptions CONFIGURE_DEPENDS *.isa)
add_custom_command(
  OUTPUT sass_tables.inc
  COMMAND Python3::Interpreter -B "${scripts}/tables.py" "${CMAKE_CURRENT_SOURCE_DIR}/sass.isa" sass_tables.inc
  DEPENDS ${descriptions} mnemonics.def modifiers.def "${scripts}/tables.py" "${scripts}/description.py")
target_sources(ptxng_mercury PRIVATE sass_tables.inc)
target_include_directories(ptxng_mercury PRIVATE "${CMAKE_CURRENT_BINARY_DIR}")
