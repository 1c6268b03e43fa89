include(${CMAKE_CURRENT_LIST_DIR}/find_library.cmake)
troupe_find_library(TurboJPEG turbojpeg.h turbojpeg libturbojpeg0-dev)
target_link_libraries(TurboJPEG::TurboJPEG INTERFACE jpeg)
