install(FILES README.md LICENSE TYPE DOC)
install(DIRECTORY docs examples TYPE DOC PATTERN man EXCLUDE)

set(CPACK_GENERATOR DEB TGZ)
set(CPACK_PACKAGE_CONTACT "The ptxas-ng project")
set(CPACK_PACKAGE_DESCRIPTION "It takes the command line of NVIDIA's ptxas, and comes with a library and with programs
that disassemble, check, compare and emulate cubins.")
string(TOLOWER "${PROJECT_NAME}-${PROJECT_VERSION}-${CMAKE_SYSTEM_NAME}-${CMAKE_SYSTEM_PROCESSOR}" CPACK_PACKAGE_FILE_NAME)
set(CPACK_STRIP_FILES ON)
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
include(CPack)
