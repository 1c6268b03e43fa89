troupe_folder(listeners
  SOURCES checkpoints.cpp early_stopping.cpp metrics_log.cpp nan_stop.cpp progress_bar.cpp
  USES troupe_core)
