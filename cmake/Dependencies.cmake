find_package(LLVM 19.1 REQUIRED CONFIG HINTS /usr/lib/llvm-19/lib/cmake/llvm)
find_package(fmt 9 REQUIRED)
find_package(Threads REQUIRED)
find_package(Python3 3.10 REQUIRED COMPONENTS Interpreter)

add_library(ptxng_fmt STATIC "${CMAKE_CURRENT_LIST_DIR}/fmt_instances.cpp")
target_include_directories(ptxng_fmt SYSTEM PUBLIC $<TARGET_PROPERTY:fmt::fmt,INTERFACE_INCLUDE_DIRECTORIES>)
target_compile_definitions(ptxng_fmt PUBLIC $<TARGET_PROPERTY:fmt::fmt,INTERFACE_COMPILE_DEFINITIONS>)
target_compile_options(ptxng_fmt PRIVATE -ffunction-sections -fdata-sections)

add_library(ptxng_base INTERFACE)
target_include_directories(ptxng_base INTERFACE "${PROJECT_SOURCE_DIR}/src" "${PROJECT_SOURCE_DIR}/include")
target_include_directories(ptxng_base SYSTEM INTERFACE ${LLVM_INCLUDE_DIRS})
# Only the archives: the target LLVMSupport also brings shared libraries that we don't need, Z3 among them.
target_link_libraries(ptxng_base INTERFACE $<TARGET_FILE:LLVMSupport> $<TARGET_FILE:LLVMDemangle> ptxng_fmt
                                           Threads::Threads ${CMAKE_DL_LIBS})
target_compile_features(ptxng_base INTERFACE cxx_std_20)
target_compile_options(ptxng_base INTERFACE -Wall -Wextra -Wno-missing-field-initializers
                                            # The std::stable_sort of libstdc++ 12 calls what it has itself deprecated.
                                            $<$<CXX_COMPILER_ID:Clang>:-Wno-deprecated-declarations>
                                            $<$<BOOL:${PTXNG_WERROR}>:-Werror>
                                            "$<$<CONFIG:Release>:-ffunction-sections;-fdata-sections>")
target_link_options(ptxng_base INTERFACE LINKER:--gc-sections)
