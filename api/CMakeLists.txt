troupe_folder(api EXCEPT modules.cpp USES troupe_core tomlplusplus::tomlplusplus)
set_source_files_properties(runtime.cpp c/functions.cpp
  PROPERTIES COMPILE_DEFINITIONS TROUPE_VERSION="${PROJECT_VERSION}")

# Apart, so that tests can stand in for the GPU.
troupe_folder(modules SOURCES modules.cpp USES troupe_core ${CMAKE_DL_LIBS})
