# Makes the static library ptxng_NAME from the sources of the current folder. Further arguments name the folders
# that it depends on.
function(ptxng_library name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
  list(TRANSFORM ARGN PREPEND ptxng_)
  if(sources)
    add_library(ptxng_${name} STATIC ${sources})
    target_link_libraries(ptxng_${name} PUBLIC ptxng_base ${ARGN})
  else()
    add_library(ptxng_${name} INTERFACE)
    target_link_libraries(ptxng_${name} INTERFACE ptxng_base ${ARGN})
  endif()
endfunction()

# Makes and installs the program NAME from the sources of the current folder.
function(ptxng_program name)
  file(GLOB sources CONFIGURE_DEPENDS *.cpp)
  list(TRANSFORM ARGN PREPEND ptxng_)
  add_executable(${name} ${sources})
  target_link_libraries(${name} PRIVATE ptxng_base ${ARGN})
  install(TARGETS ${name})
endfunction()

# Makes the Catch2 program test-NAME from the sources of the current folder.
function(ptxng_test name)
  file(GLOB sources CONFIGURE_DEPENDS *.cpp)
  list(TRANSFORM ARGN PREPEND ptxng_)
  add_executable(test-${name} ${sources})
  target_link_libraries(test-${name} PRIVATE ptxng_test_common ${ARGN})
  add_test(NAME ${name} COMMAND test-${name})
endfunction()

# Adds each folder below the current one that has a CMakeLists.txt.
function(ptxng_add_subfolders)
  file(GLOB lists CONFIGURE_DEPENDS */CMakeLists.txt)
  foreach(list ${lists})
    cmake_path(GET list PARENT_PATH folder)
    add_subdirectory(${folder})
  endforeach()
endfunction()

# Loading shared libraries would take longer than compiling a small kernel.
function(ptxng_link_statically name)
  if(PTXNG_STATIC)
    target_link_options(${name} PRIVATE -static)
  endif()
endfunction()
