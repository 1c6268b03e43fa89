include(CMakePackageConfigHelpers)

set(config_dir ${CMAKE_INSTALL_LIBDIR}/cmake/troupe)
install(TARGETS troupe EXPORT troupe)
install(DIRECTORY include/troupe TYPE INCLUDE)
# The library's dependencies are all private, so the exported target is the whole config.
install(EXPORT troupe NAMESPACE troupe:: FILE troupe-config.cmake DESTINATION ${config_dir})
write_basic_package_version_file(troupe-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/troupe-config-version.cmake DESTINATION ${config_dir})

# Relative, so that it is right under any prefix.
set(pc_dir ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
file(RELATIVE_PATH prefix_from_pc_dir /prefix/${pc_dir} /prefix)
configure_file(cmake/troupe.pc.in troupe.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/troupe.pc DESTINATION ${pc_dir})

if(TROUPE_BUILD_CLI)
  set_target_properties(troupe_cli PROPERTIES INSTALL_RPATH "$ORIGIN/../${CMAKE_INSTALL_LIBDIR}")
  install(TARGETS troupe_cli)
endif()

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR DEB)
  set(CPACK_PACKAGE_CONTACT "The Troupe maintainers")
  # The GPU modules need libraries that Debian 12 does not have.
  set(CPACK_INSTALL_CMAKE_PROJECTS "${PROJECT_BINARY_DIR};troupe;Unspecified;/")
  set(CPACK_STRIP_FILES ON)
  set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
  include(CPack)
endif()
