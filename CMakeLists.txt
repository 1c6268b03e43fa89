cmake_minimum_required(VERSION 3.22)
project(troupe VERSION 0.2.0 DESCRIPTION "An embeddable, actor-based training runtime" LANGUAGES CXX)

option(TROUPE_WITH_ONEDNN "Use oneDNN for matrix products and convolutions in bf16" ON)
option(TROUPE_WITH_CUDA "Build the GPU modules, if CUDA is installed" ON)
option(TROUPE_BUILD_CLI "Build the troupe command" ON)
option(TROUPE_BUILD_TESTS "Build the tests and the examples" OFF)
option(TROUPE_TEST_LIBTORCH "Among those, build the ones that need LibTorch" ON)
option(TROUPE_UNITY_BUILD "Compile the sources in each directory as one file" ON)
option(TROUPE_WARNINGS_AS_ERRORS "Fail on compiler warnings" OFF)

if(PROJECT_IS_TOP_LEVEL)
  if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
  endif()
  set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
  set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
endif()

include(GNUInstallDirs)
include(cmake/dependencies.cmake)
include(cmake/targets.cmake)

# Each folder uses only those before it; cmake/layers.cmake checks the includes.
set(TROUPE_FOLDERS core storage comm models listeners actors api)
foreach(folder IN LISTS TROUPE_FOLDERS)
  add_subdirectory(${folder})
endforeach()
list(TRANSFORM TROUPE_FOLDERS PREPEND troupe_ OUTPUT_VARIABLE TROUPE_OBJECTS)
list(APPEND TROUPE_OBJECTS troupe_arithmetic troupe_cpu troupe_onnx)

add_library(troupe SHARED)
add_library(troupe::troupe ALIAS troupe)
target_link_libraries(troupe PRIVATE ${TROUPE_OBJECTS} troupe_modules)
target_compile_features(troupe PUBLIC cxx_std_20)
target_include_directories(troupe PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_options(troupe PRIVATE LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map)
# A minor release may add fields to the C++ API's structures, so programs are then compiled again. The GPU modules lie beside it.
set_target_properties(troupe PROPERTIES VERSION ${PROJECT_VERSION}
  SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR} BUILD_RPATH $ORIGIN INSTALL_RPATH $ORIGIN)

if(TROUPE_WITH_CUDA)
  include(cmake/cuda.cmake)
endif()

if(TROUPE_BUILD_CLI)
  add_subdirectory(cli)
endif()
if(TROUPE_BUILD_TESTS)
  enable_language(C)
  enable_testing()
  add_custom_target(troupe_layers ALL COMMAND ${CMAKE_COMMAND} -P ${PROJECT_SOURCE_DIR}/cmake/layers.cmake)
  add_subdirectory(examples)
  add_subdirectory(tests)
  add_subdirectory(bench)
endif()
include(cmake/install.cmake)
