# cmake --install. Every installed path is relative, so the prefix can be chosen late, or moved.

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

install(DIRECTORY include/ TYPE INCLUDE)
install(TARGETS zcoll zcoll_static EXPORT zcoll INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})

if(TARGET zcoll_program)
  file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
  set_target_properties(zcoll_program PROPERTIES INSTALL_RPATH "$ORIGIN/${bin_to_lib}")
  install(TARGETS zcoll_program)
endif()

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/zcoll)
install(EXPORT zcoll NAMESPACE zcoll:: FILE zcollConfig.cmake DESTINATION ${package_dir})
write_basic_package_version_file(zcollConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/zcollConfigVersion.cmake DESTINATION ${package_dir})

# Libs.private rather than Requires.private: on Debian, `pkg-config --static libzmq` lists
# libraries that do not link.
file(RELATIVE_PATH pc_to_include ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig
     ${CMAKE_INSTALL_FULL_INCLUDEDIR})
list(JOIN zcoll_link_flags " " private_libs)
configure_file(cmake/zcoll.pc.in zcoll.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/zcoll.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
