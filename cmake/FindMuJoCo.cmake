include(${CMAKE_CURRENT_LIST_DIR}/find_library.cmake)
troupe_find_library(MuJoCo mujoco/mujoco.h mujoco libmujoco-dev)
