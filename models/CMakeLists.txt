troupe_folder(models
  SOURCES losses.cpp metrics.cpp model.cpp rules.cpp schedules.cpp sequential.cpp
          cpu/matrix_passes.cpp cpu/reference.cpp
          layers/batch_norm.cpp layers/conv2d.cpp layers/elementwise.cpp layers/linear.cpp layers/pooling.cpp
  USES troupe_core Eigen3::Eigen)
target_compile_definitions(troupe_models PRIVATE EIGEN_DONT_PARALLELIZE)

if(OneDNN_FOUND)
  target_sources(troupe_models PRIVATE cpu/onednn.cpp)
  target_compile_definitions(troupe_models PRIVATE TROUPE_WITH_ONEDNN)
  target_link_libraries(troupe_models PUBLIC OneDNN::OneDNN ${OpenMP_CXX_LIBRARIES})
endif()
