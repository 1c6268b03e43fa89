troupe_folder(api
  SOURCES cluster_setup.cpp csv_keys.cpp data_keys.cpp devices.cpp environment.cpp image_keys.cpp job_file.cpp
          job_keys.cpp layer_keys.cpp model_keys.cpp overrides.cpp predictor.cpp run.cpp run_folder.cpp runtime.cpp
          runtime_keys.cpp toml_section.cpp topology_keys.cpp visits.cpp c/callbacks.cpp c/functions.cpp
  USES troupe_core tomlplusplus::tomlplusplus)
set_source_files_properties(runtime.cpp c/functions.cpp
  PROPERTIES COMPILE_DEFINITIONS TROUPE_VERSION="${PROJECT_VERSION}")

# Apart, so that tests can stand in for the GPU.
troupe_folder(modules SOURCES modules.cpp USES troupe_core ${CMAKE_DL_LIBS})
