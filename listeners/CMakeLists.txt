troupe_folder(listeners OPTIMIZE 2 JOINS .+report USES troupe_core)
target_include_directories(troupe_listeners SYSTEM PRIVATE ${PROTOZERO_INCLUDE_DIR})
