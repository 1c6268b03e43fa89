troupe_folder(api
  SOURCES cluster_setup.cpp environment.cpp job_file.cpp job_keys.cpp run.cpp runtime.cpp toml_section.cpp
  USES troupe_core tomlplusplus::tomlplusplus)
set_source_files_properties(runtime.cpp PROPERTIES COMPILE_DEFINITIONS TROUPE_VERSION="${PROJECT_VERSION}")
