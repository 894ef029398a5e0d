ptxng_library(mercury support)

set(scripts "${PROJECT_SOURCE_DIR}/tools/isa")
add_custom_command(
  OUTPUT sm90_tables.inc
  COMMAND Python3::Interpreter -B "${scripts}/tables.py" "${CMAKE_CURRENT_SOURCE_DIR}/sm90.isa" sm90_tables.inc
  DEPENDS sm90.isa mnemonics.def modifiers.def "${scripts}/tables.py" "${scripts}/description.py")
target_sources(ptxng_mercury PRIVATE sm90_tables.inc)
target_include_directories(ptxng_mercury PRIVATE "${CMAKE_CURRENT_BINARY_DIR}")
