# The same tests in two programs: on a real GPU, and on the emulator.
set(tests cuda_device.cpp networks_test.cpp own_model_test.cpp)
set(objects ${TROUPE_OBJECTS} troupe_shared_tests troupe_graph_suite)

# Without a GPU, these are reported as skipped.
if(TARGET troupe_nccl)
  add_executable(troupe_gpu_tests ${tests} linked_modules.cpp)
  target_link_libraries(troupe_gpu_tests PRIVATE ${objects} troupe_cuda_objects troupe_nccl_objects CUDA::cudart_static)
  troupe_warnings(troupe_gpu_tests)
  troupe_unity_build(troupe_gpu_tests)
  add_test(NAME gpu COMMAND troupe_gpu_tests --gtest_brief=1)
  set_tests_properties(gpu PROPERTIES TIMEOUT 600 SKIP_REGULAR_EXPRESSION "there is no GPU;lacks the device")
endif()

# It has sanitizers of its own, which do not mix with ThreadSanitizer.
if(NOT CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64 OR CMAKE_CXX_FLAGS MATCHES -fsanitize=thread)
  return()
endif()
find_package(Boost REQUIRED CONFIG COMPONENTS context)
foreach(header cublas_v2.h cuda_bf16.h cuda_runtime_api.h cudaTypedefs.h cudnn.h)
  file(CONFIGURE OUTPUT emulated/${header} CONTENT "#include \"tests/gpu/emulator/cuda.hpp\"\n")
endforeach()
file(GLOB module RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/models/cuda/*.cpp ${PROJECT_SOURCE_DIR}/models/cuda/*.cu)
file(GLOB emulator RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS emulator/*.cpp)
set_source_files_properties(${module} PROPERTIES LANGUAGE CXX)
set(sanitizers -fsanitize=address,alignment -fno-sanitize-recover=all)

add_library(troupe_emulated_cuda OBJECT ${module} ${emulator})
target_link_libraries(troupe_emulated_cuda PUBLIC troupe_core Boost::context GTest::gmock_main)
target_include_directories(troupe_emulated_cuda BEFORE PUBLIC ${CMAKE_CURRENT_BINARY_DIR}/emulated)
target_compile_options(troupe_emulated_cuda PRIVATE -O1 -ffp-contract=off -Wno-unknown-pragmas ${sanitizers})
target_link_options(troupe_emulated_cuda PUBLIC ${sanitizers})
troupe_unity_build(troupe_emulated_cuda)

add_executable(troupe_emulator_tests ${tests} pretended_nccl.cpp)
target_link_libraries(troupe_emulator_tests PRIVATE ${objects} troupe_emulated_cuda)
troupe_warnings(troupe_emulator_tests)
troupe_unity_build(troupe_emulator_tests)
gtest_discover_tests(troupe_emulator_tests TEST_PREFIX emulator. DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES)
