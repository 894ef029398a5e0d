find_package(LLVM 19.1 REQUIRED CONFIG HINTS /usr/lib/llvm-19/lib/cmake/llvm)
find_package(fmt 9 REQUIRED)

add_library(ptxng_base INTERFACE)
target_include_directories(ptxng_base INTERFACE "${PROJECT_SOURCE_DIR}/src" "${PROJECT_SOURCE_DIR}/include")
target_include_directories(ptxng_base SYSTEM INTERFACE ${LLVM_INCLUDE_DIRS})
target_link_libraries(ptxng_base INTERFACE LLVMSupport fmt::fmt)
target_compile_options(ptxng_base INTERFACE -Wall -Wextra -Wno-missing-field-initializers
                                            $<$<BOOL:${PTXNG_WERROR}>:-Werror>)
