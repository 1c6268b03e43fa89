troupe_folder(listeners
  SOURCES checkpoints.cpp early_stopping.cpp metrics_log.cpp nan_stop.cpp progress_bar.cpp tensorboard.cpp
          report/digest.cpp report/markup.cpp report/page.cpp
  USES troupe_core)
target_include_directories(troupe_listeners SYSTEM PRIVATE ${PROTOZERO_INCLUDE_DIR})
