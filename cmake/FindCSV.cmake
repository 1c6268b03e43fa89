include(${CMAKE_CURRENT_LIST_DIR}/find_library.cmake)
troupe_find_library(CSV csv.h csv libcsv-dev)
