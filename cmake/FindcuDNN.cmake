include(${CMAKE_CURRENT_LIST_DIR}/find_library.cmake)
troupe_find_library(cuDNN cudnn_graph.h cudnn "NVIDIA's libcudnn9-dev-cuda-13")
