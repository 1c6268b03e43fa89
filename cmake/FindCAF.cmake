# CAF 0.17 ships no CMake config.
include(${CMAKE_CURRENT_LIST_DIR}/find_library.cmake)
troupe_find_library(CAF caf/atom.hpp caf_core "libcaf-dev, which must be CAF 0.17")
