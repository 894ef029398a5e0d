# Builds all that is installed.
add_custom_target(product)

# Clang spends a third of a release build on the same few headers, unless it reads them once.
if(CMAKE_CXX_COMPILER_ID STREQUAL "Clang" AND CMAKE_BUILD_TYPE STREQUAL "Release")
  # An update of the system gives many headers a new date, and few a new text.
  add_compile_options(-fpch-validate-input-files-content)
  add_library(ptxng_headers OBJECT "${CMAKE_CURRENT_LIST_DIR}/common_headers.cpp")
  target_link_libraries(ptxng_headers PRIVATE ptxng_base)
  target_precompile_headers(
    ptxng_headers PRIVATE <algorithm> <array> <bitset> <chrono> <cmath> <functional> <memory> <numeric> <optional> <queue>
                          <span> <string> <vector> <fmt/format.h> <llvm/ADT/DenseMap.h> <llvm/ADT/STLExtras.h>
                          <llvm/ADT/SmallVector.h> <llvm/ADT/StringRef.h> <llvm/Support/Allocator.h>)
endif()

function(ptxng_reuse_headers target)
  if(TARGET ptxng_headers)
    target_precompile_headers(${target} REUSE_FROM ptxng_headers)
  endif()
endfunction()

# Makes the static library ptxng_NAME from the sources of the current folder. Further arguments name the folders
# that it depends on.
function(ptxng_library name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
  list(TRANSFORM ARGN PREPEND ptxng_)
  if(sources)
    add_library(ptxng_${name} STATIC ${sources})
    target_link_libraries(ptxng_${name} PUBLIC ptxng_base ${ARGN})
    ptxng_reuse_headers(ptxng_${name})
  else()
    add_library(ptxng_${name} INTERFACE)
    target_link_libraries(ptxng_${name} INTERFACE ptxng_base ${ARGN})
  endif()
endfunction()

# Makes and installs the manual page of NAME, a program or script in the build's bin/, from its --help and from
# docs/man/NAME.roff, if there is one. Further arguments name the targets that it needs to run.
function(ptxng_manual name)
  file(GLOB prose "${PROJECT_SOURCE_DIR}/docs/man/${name}.roff")
  set(script "${PROJECT_SOURCE_DIR}/tools/scripts/manual.py")
  set(program "${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/${name}")
  add_custom_command(
    OUTPUT ${name}.1
    COMMAND Python3::Interpreter "${script}" "${program}" ${name}.1 ${PROJECT_VERSION} ${prose}
    DEPENDS "${program}" "${script}" ${prose} ${ARGN}
    VERBATIM)
  add_custom_target(${name}-manual ALL DEPENDS ${name}.1)
  add_dependencies(product ${name}-manual)
  install(FILES "${CMAKE_CURRENT_BINARY_DIR}/${name}.1" DESTINATION "${CMAKE_INSTALL_MANDIR}/man1")
endfunction()

# Makes and installs the program NAME from the sources of the current folder, with its manual page.
function(ptxng_program name)
  file(GLOB sources CONFIGURE_DEPENDS *.cpp)
  list(TRANSFORM ARGN PREPEND ptxng_)
  add_executable(${name} ${sources})
  target_link_libraries(${name} PRIVATE ptxng_base ${ARGN})
  ptxng_reuse_headers(${name})
  install(TARGETS ${name})
  ptxng_manual(${name} ${name})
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
