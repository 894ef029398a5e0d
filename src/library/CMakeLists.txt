# Both libraries are made of one object. It holds the compiler and what that uses of LLVM and fmt, and all of its symbols
# but the public ones are local, so a program neither needs those libraries nor clashes with its own copies of them.
# To CMake the first step is the link of a program, since it then works out the archives and their order.
add_executable(ptxng_joined ptx_compiler.cpp)
set_target_properties(ptxng_joined PROPERTIES SUFFIX .o RUNTIME_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")
target_link_libraries(ptxng_joined PRIVATE ptxng_driver -fuse-ld=bfd -r -nostdlib -Wl,--no-gc-sections
                                           -Wl,--force-group-allocation)

set(object "${CMAKE_CURRENT_BINARY_DIR}/ptxas-ng.o")
add_custom_command(
  OUTPUT "${object}"
  COMMAND "${CMAKE_OBJCOPY}" --wildcard --keep-global-symbol=nvPTXCompiler* --keep-global-symbol=_ZN5ptxng7compileE*
          $<TARGET_FILE:ptxng_joined> "${object}"
  DEPENDS ptxng_joined
  VERBATIM)
add_custom_target(ptxng_object DEPENDS "${object}")

add_library(ptxng_compiler STATIC "${object}")
add_library(ptxng_compiler_shared SHARED "${object}")
# A C program's link does not add these by itself.
target_link_libraries(ptxng_compiler INTERFACE stdc++ m pthread dl)
target_link_libraries(ptxng_compiler_shared PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
target_link_options(ptxng_compiler_shared PRIVATE LINKER:--gc-sections)
set_target_properties(ptxng_compiler_shared PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0)
foreach(name compiler compiler_shared)
  add_library(ptxas-ng::${name} ALIAS ptxng_${name})
  add_dependencies(ptxng_${name} ptxng_object)
  add_dependencies(product ptxng_${name})
  set_target_properties(ptxng_${name} PROPERTIES OUTPUT_NAME ptxas-ng EXPORT_NAME ${name} LINKER_LANGUAGE CXX)
  target_compile_features(ptxng_${name} INTERFACE cxx_std_17)
  foreach(folder "" /ptxas-ng/compat)
    target_include_directories(ptxng_${name} INTERFACE "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include${folder}>"
                                                       "$<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}${folder}>")
  endforeach()
endforeach()

set(config_folder "${CMAKE_INSTALL_LIBDIR}/cmake/ptxas-ng")
install(TARGETS ptxng_compiler ptxng_compiler_shared EXPORT ptxas-ng)
install(EXPORT ptxas-ng FILE ptxas-ng-config.cmake NAMESPACE ptxas-ng:: DESTINATION "${config_folder}")
install(DIRECTORY "${PROJECT_SOURCE_DIR}/include/" TYPE INCLUDE)
install(FILES nvptxcompiler_static.ld RENAME libnvptxcompiler_static.a DESTINATION "${CMAKE_INSTALL_LIBDIR}/ptxas-ng")

include(CMakePackageConfigHelpers)
write_basic_package_version_file(ptxas-ng-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES "${CMAKE_CURRENT_BINARY_DIR}/ptxas-ng-config-version.cmake" DESTINATION "${config_folder}")

# Relative, so that the installed tree may move.
file(RELATIVE_PATH include_from_pkgconfig "${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig" "${CMAKE_INSTALL_FULL_INCLUDEDIR}")
configure_file(ptxas-ng.pc.in ptxas-ng.pc @ONLY)
install(FILES "${CMAKE_CURRENT_BINARY_DIR}/ptxas-ng.pc" DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")
