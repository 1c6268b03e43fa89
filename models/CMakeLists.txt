file(GLOB sources RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS *.cpp graph/*.cpp layers/*.cpp presets/*.cpp)
list(FILTER sources EXCLUDE REGEX "rules.cpp$")
troupe_folder(models OPTIMIZE 2 SOURCES ${sources} JOINS .+graph+layers+presets USES troupe_core)

file(GLOB sources RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS onnx/*.cpp)
troupe_folder(onnx OPTIMIZE 1 SOURCES ${sources} USES troupe_core OpenSSL::Crypto ZLIB::ZLIB)
target_include_directories(troupe_onnx SYSTEM PRIVATE ${PROTOZERO_INCLUDE_DIR})

# These have loops of their own, which the compiler vectorizes.
file(GLOB sources RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS *rules.cpp policies/*.cpp ppo/*.cpp population/*.cpp sparse/*.cpp)
troupe_folder(arithmetic OPTIMIZE 3 SOURCES ${sources} JOINS .+population+sparse policies+ppo
  USES troupe_core ZLIB::ZLIB)

file(GLOB sources RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS cpu/*.cpp)
if(NOT OneDNN_FOUND)
  list(REMOVE_ITEM sources cpu/onednn.cpp)
endif()
troupe_folder(cpu OPTIMIZE 2 SOURCES ${sources} USES troupe_core hwy::hwy)
if(OneDNN_FOUND)
  target_compile_definitions(troupe_cpu PUBLIC TROUPE_WITH_ONEDNN)
  target_link_libraries(troupe_cpu PUBLIC OneDNN::OneDNN gomp)
endif()
# It includes itself, so it is compiled apart. Unoptimized, it would be too slow to use in a host's debug build.
set_source_files_properties(cpu/vector_code.cpp PROPERTIES COMPILE_OPTIONS -O2)
