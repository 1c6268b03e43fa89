troupe_folder(api OPTIMIZE 1 EXCEPT modules.cpp JOINS .+c USES troupe_core tomlplusplus::tomlplusplus)
target_compile_definitions(troupe_api PRIVATE TROUPE_VERSION="${PROJECT_VERSION}")

# Apart, so that tests can stand in for the GPU.
troupe_folder(modules OPTIMIZE 1 SOURCES modules.cpp USES troupe_core ${CMAKE_DL_LIBS})
