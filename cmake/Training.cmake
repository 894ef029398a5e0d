# Profile-guided optimisation. The compiler is first built with counters and run on PTX that a script generates. Clang
# counts in terms of the source, so that first build need not be optimised, and takes a fraction of the second's time.
if(NOT CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
  message(FATAL_ERROR "PTXNG_PGO needs Clang")
endif()
find_program(PTXNG_PROFDATA llvm-profdata HINTS "${LLVM_TOOLS_BINARY_DIR}" REQUIRED)

include(ExternalProject)
set(counting "${PROJECT_BINARY_DIR}/training")
set(profile "${counting}/ptxas-ng.profdata")
set(script "${PROJECT_SOURCE_DIR}/tools/scripts/training.py")
ExternalProject_Add(
  ptxng_counting
  PREFIX "${counting}"
  SOURCE_DIR "${PROJECT_SOURCE_DIR}"
  BINARY_DIR "${counting}"
  CMAKE_ARGS --log-level=WARNING
             -DCMAKE_BUILD_TYPE=Release
             "-DCMAKE_C_COMPILER=${CMAKE_C_COMPILER}"
             "-DCMAKE_CXX_COMPILER=${CMAKE_CXX_COMPILER}"
             "-DCMAKE_CXX_COMPILER_LAUNCHER=${CMAKE_CXX_COMPILER_LAUNCHER}"
             "-DLLVM_DIR=${LLVM_DIR}"
             "-Dfmt_DIR=${fmt_DIR}"
             "-DCMAKE_CXX_FLAGS_RELEASE=-O0 -DNDEBUG -fprofile-instr-generate"
             # The program would skip the handlers of `exit`, one of which writes the counts.
             -DCMAKE_EXE_LINKER_FLAGS_RELEASE=-Wl,--defsym=_Exit=exit
  BUILD_COMMAND "${CMAKE_COMMAND}" --build . --target ptxas-ng
  BUILD_ALWAYS ON
  BUILD_BYPRODUCTS "${counting}/bin/ptxas-ng"
  INSTALL_COMMAND "")
add_custom_command(
  OUTPUT "${profile}"
  COMMAND Python3::Interpreter -B "${script}" "${counting}/bin/ptxas-ng" "${PTXNG_PROFDATA}" "${profile}"
  DEPENDS ptxng_counting "${counting}/bin/ptxas-ng" "${script}"
  VERBATIM)
add_custom_target(ptxng_training DEPENDS "${profile}")

# Optimises the library TARGET, and all of ours that it links, by the profile. A new profile rebuilds nothing by itself:
# the counts of a folder that has not changed still hold.
function(ptxng_use_profile target)
  get_target_property(type ${target} TYPE)
  if(NOT type STREQUAL "STATIC_LIBRARY")
    return()
  endif()
  get_target_property(done ${target} PTXNG_PROFILED)
  if(done)
    return()
  endif()
  set_target_properties(${target} PROPERTIES PTXNG_PROFILED ON)
  target_compile_options(${target} PRIVATE "-fprofile-instr-use=${profile}" -Wno-profile-instr-out-of-date
                                           -Wno-profile-instr-unprofiled)
  add_dependencies(${target} ptxng_training)
  get_target_property(linked ${target} LINK_LIBRARIES)
  list(FILTER linked INCLUDE REGEX "^ptxng_")
  foreach(each ${linked})
    ptxng_use_profile(${each})
  endforeach()
endfunction()
