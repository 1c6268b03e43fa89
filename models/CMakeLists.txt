file(GLOB sources RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS
  *.cpp cpu/*.cpp layers/*.cpp policies/*.cpp population/*.cpp presets/*.cpp sparse/*.cpp)
list(REMOVE_ITEM sources cpu/neon.cpp cpu/onednn.cpp)
troupe_folder(models OPTIMIZE 3 SOURCES ${sources}
  USES troupe_core Eigen3::Eigen ZLIB::ZLIB)
target_compile_definitions(troupe_models PRIVATE EIGEN_DONT_PARALLELIZE)

if(OneDNN_FOUND)
  target_sources(troupe_models PRIVATE cpu/onednn.cpp)
  target_compile_definitions(troupe_models PUBLIC TROUPE_WITH_ONEDNN)
  target_link_libraries(troupe_models PUBLIC OneDNN::OneDNN gomp)
endif()

if(CMAKE_SYSTEM_PROCESSOR STREQUAL aarch64)
  target_sources(troupe_models PRIVATE cpu/neon.cpp)
endif()

set_source_files_properties(cpu/non_zeros.cpp cpu/pooled_stem.cpp cpu/sparse_convolution.cpp cpu/sparse_product.cpp
  PROPERTIES COMPILE_OPTIONS -ffp-contract=fast)
