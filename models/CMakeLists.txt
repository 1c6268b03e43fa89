troupe_folder(models
  SOURCES architecture.cpp blocks.cpp blueprint.cpp description.cpp fine_tuning.cpp heads.cpp host_probes.cpp
          layer_graph.cpp layer_passes.cpp losses.cpp metrics.cpp model.cpp row_rules.cpp rules.cpp schedules.cpp
          cpu/fast.cpp cpu/grouped_convolution.cpp cpu/matrix_passes.cpp cpu/max_pooling.cpp cpu/reference.cpp
          layers/batch_norm.cpp layers/conv2d.cpp layers/elementwise.cpp layers/linear.cpp layers/neighbourhoods.cpp
          layers/pooling.cpp
          policies/policy_gradient.cpp policies/policy_network.cpp policies/simulator.cpp
          population/ensemble.cpp population/noise.cpp population/search.cpp population/strategies.cpp
          presets/googlenet.cpp presets/preset.cpp presets/resnet.cpp
          sparse/bags.cpp sparse/deepwalk.cpp sparse/graph_sage.cpp sparse/perceptron.cpp
  USES troupe_core Eigen3::Eigen ZLIB::ZLIB)
target_compile_definitions(troupe_models PRIVATE EIGEN_DONT_PARALLELIZE)

if(OneDNN_FOUND)
  target_sources(troupe_models PRIVATE cpu/onednn.cpp)
  target_compile_definitions(troupe_models PUBLIC TROUPE_WITH_ONEDNN)
  target_link_libraries(troupe_models PUBLIC OneDNN::OneDNN ${OpenMP_CXX_LIBRARIES})
endif()

if(CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  set(x86_kernels cpu/non_zeros.cpp cpu/pooled_stem.cpp cpu/sparse_convolution.cpp cpu/sparse_product.cpp)
  target_sources(troupe_models PRIVATE ${x86_kernels})
  set_source_files_properties(${x86_kernels} PROPERTIES COMPILE_OPTIONS -ffp-contract=fast)
endif()
