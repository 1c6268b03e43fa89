include(${CMAKE_CURRENT_LIST_DIR}/find_library.cmake)
troupe_find_library(NCCL nccl.h nccl "NVIDIA's libnccl-dev")
