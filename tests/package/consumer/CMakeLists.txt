# A user's project. With only C enabled, nothing brings the C++ library along by accident.
cmake_minimum_required(VERSION 3.25)
project(consumer C)
find_package(ptxas-ng 0.1 REQUIRED)

add_executable(jit-static jit.c)
target_link_libraries(jit-static PRIVATE ptxas-ng::compiler)
add_executable(jit-shared jit.c)
target_link_libraries(jit-shared PRIVATE ptxas-ng::compiler_shared)

if(LLVM_DIR)
  enable_language(CXX)
  find_package(LLVM REQUIRED CONFIG)
  foreach(kind compiler compiler_shared)
    add_executable(own-llvm-${kind} own_llvm.cpp)
    target_include_directories(own-llvm-${kind} SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})
    target_link_libraries(own-llvm-${kind} PRIVATE ptxas-ng::${kind} $<TARGET_FILE:LLVMSupport> $<TARGET_FILE:LLVMDemangle>)
  endforeach()
endif()
