troupe_folder(listeners OPTIMIZE 2 USES troupe_core)
target_include_directories(troupe_listeners SYSTEM PRIVATE ${PROTOZERO_INCLUDE_DIR})
