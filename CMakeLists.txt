cmake_minimum_required(VERSION 3.25)
project(ptxas-ng VERSION 0.1.0 DESCRIPTION "An open assembler from PTX to cubin" LANGUAGES C CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

option(PTXNG_TESTS "Build the tests" OFF)
option(PTXNG_WERROR "Treat compiler warnings as errors" OFF)
option(PTXNG_PGO "Optimise the compiler by a profile of a first build; needs Clang" OFF)
option(PTXNG_STATIC "Link ptxas-ng statically; turn this off for sanitizers" ON)

# One file per folder builds several times faster, and lets the compiler inline across the folder.
if(CMAKE_BUILD_TYPE STREQUAL "Release" AND NOT DEFINED CMAKE_UNITY_BUILD)
  set(CMAKE_UNITY_BUILD ON)
endif()
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
string(REPLACE "-O3" "-O2" CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")

# The same objects serve the programs and the shared library, in which all their symbols are local. GCC's unique symbols
# cannot be made so.
add_compile_options(-fPIC -fno-semantic-interposition "$<$<COMPILE_LANGUAGE:CXX>:-fvisibility-inlines-hidden>"
                    "$<$<CXX_COMPILER_ID:GNU>:-fno-gnu-unique>")

# Counting bits and vector maxima, which every x86 processor since 2009 has.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64" AND PTXNG_PGO)
  add_compile_options(-march=x86-64-v2)
endif()

include(GNUInstallDirs)
include(cmake/Dependencies.cmake)
include(cmake/Targets.cmake)

foreach(folder support mercury target cubin profile check diff sim ptx ori analysis debug lower opt warp warpgroup sched regalloc scoreboard emit explain phases
               driver)
  add_subdirectory(src/${folder})
endforeach()
if(PTXNG_PGO)
  include(cmake/Training.cmake)
  ptxng_use_profile(ptxng_driver)
endif()
add_subdirectory(src/library)
add_subdirectory(tools)
if(PROJECT_IS_TOP_LEVEL)
  include(cmake/Packages.cmake)
endif()

if(PTXNG_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
