find_package(Eigen3 3.4 REQUIRED NO_MODULE)
find_package(GTest REQUIRED)
find_package(spdlog REQUIRED)
find_package(rapidcheck REQUIRED)
include(GoogleTest)

add_library(troupe_shared_tests OBJECT support/jobs.cpp support/tables.cpp gpu/runs_test.cpp)
target_include_directories(troupe_shared_tests PUBLIC ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(troupe_shared_tests PUBLIC GTest::gmock_main)
target_compile_features(troupe_shared_tests PUBLIC cxx_std_20)
# The tests compile in half the time, and spend theirs in the library.
target_compile_options(troupe_shared_tests PUBLIC -O0)
troupe_warnings(troupe_shared_tests)
troupe_unity_build(troupe_shared_tests)

# Every operation against a plain reference. Each program that links it names its own devices.
add_library(troupe_graph_suite OBJECT graph/cases.cpp graph/reference.cpp graph/sequence_cases.cpp graph/sequence_reference.cpp graph/suite_test.cpp)
target_link_libraries(troupe_graph_suite PUBLIC troupe_core GTest::gmock_main)
target_compile_options(troupe_graph_suite PRIVATE -O1)
troupe_warnings(troupe_graph_suite)
troupe_unity_build(troupe_graph_suite)

# Linked with the folders' objects, so that it can reach what the library hides.
file(GLOB unit_tests RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS
  api/*.cpp comm/*.cpp core/*.cpp gpu/pretended*.cpp listeners/*.cpp models/*.cpp simulation/*.cpp storage/*.cpp)
file(GLOB_RECURSE actor_tests RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS actors/*.cpp)
list(FILTER unit_tests EXCLUDE REGEX "/torch_test.cpp$")
add_executable(troupe_tests ${unit_tests} ${actor_tests})
target_link_libraries(troupe_tests PRIVATE ${TROUPE_OBJECTS} troupe_shared_tests troupe_graph_suite rapidcheck Eigen3::Eigen)
set_source_files_properties(simulation/simulation_test.cpp simulation/takeover_test.cpp simulation/world.cpp PROPERTIES COMPILE_OPTIONS -O1)
target_compile_definitions(troupe_tests PRIVATE TROUPE_EXPORTED="${CMAKE_CURRENT_SOURCE_DIR}/system/exported"
  TROUPE_STORED="${CMAKE_CURRENT_SOURCE_DIR}/compatibility/stored")
troupe_warnings(troupe_tests)
troupe_unity_build(troupe_tests)
set_source_files_properties(${actor_tests} PROPERTIES UNITY_GROUP UnifiedSource_actors)
gtest_discover_tests(troupe_tests DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES
  PROPERTIES ENVIRONMENT RC_PARAMS=seed=1 ENVIRONMENT_MODIFICATION GLIBC_TUNABLES=set:glibc.malloc.tcache_count=0)

add_subdirectory(gpu)

if(TARGET example_libtorch)
  troupe_program(troupe_torch_tests api/torch_test.cpp)
  target_link_libraries(troupe_torch_tests PRIVATE troupe_shared_tests troupe_libtorch)
  gtest_discover_tests(troupe_torch_tests DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60)
endif()

troupe_program(crowded_host system/crowded_host.cpp)
target_link_libraries(crowded_host PRIVATE CAF::CAF spdlog::spdlog Eigen3::Eigen)
target_compile_options(crowded_host PRIVATE $<$<NOT:$<BOOL:${CMAKE_CROSSCOMPILING}>>:-march=native> -O1)
add_test(NAME crowded_host COMMAND crowded_host)
set_tests_properties(crowded_host PROPERTIES PASS_REGULAR_EXPRESSION "^troupe: 3\ntroupe: 16.00 32.00\n$")

troupe_program(compatibility_host compatibility/host.cpp)
add_test(NAME compatibility COMMAND compatibility_host check ${CMAKE_CURRENT_SOURCE_DIR}/compatibility/stored)
troupe_program(compatibility_host_0_2 compatibility/host_0_2.cpp)
add_test(NAME compatibility_0_2 COMMAND compatibility_host check ${CMAKE_CURRENT_SOURCE_DIR}/compatibility/stored_0_2)
add_test(NAME compatibility_0_2_ppo COMMAND compatibility_host_0_2 check ${CMAKE_CURRENT_SOURCE_DIR}/compatibility/stored_0_2)

# Real processes, real data and PyTorch.
troupe_program(faulty_host system/faulty_host.cpp)
troupe_program(ppo_host system/ppo_host.cpp)
target_link_libraries(ppo_host PRIVATE nlohmann_json::nlohmann_json)
target_compile_options(ppo_host PRIVATE -O0)
file(GLOB system_tests CONFIGURE_DEPENDS system/test_*.py)
foreach(file IN LISTS system_tests)
  cmake_path(GET file STEM name)
  add_test(NAME system.${name} COMMAND ${PROJECT_SOURCE_DIR}/build/venv/bin/python -B -m pytest -q -p no:cacheprovider ${file})
  set_tests_properties(system.${name} PROPERTIES
    LABELS system TIMEOUT 1500 RUN_SERIAL ON ENVIRONMENT TROUPE_BUILD=${PROJECT_BINARY_DIR})
endforeach()
