# Debian's own config for oneDNN also demands OpenCL's development files, which Troupe does not use.
include(${CMAKE_CURRENT_LIST_DIR}/find_library.cmake)
troupe_find_library(OneDNN dnnl.hpp dnnl libdnnl-dev)
