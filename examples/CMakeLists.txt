foreach(example cart_pole connect_four first game host_loop median online own_model pendulum sentences sparse_models)
  troupe_program(example_${example} ${example}.cpp)
endforeach()

foreach(example cart_pole connect_four first game host_loop own_model pendulum sentences)
  add_test(NAME example.${example} COMMAND example_${example})
endforeach()
set_tests_properties(example.first PROPERTIES PASS_REGULAR_EXPRESSION "accuracy (0\\.9[7-9]|1\n)")
set_tests_properties(example.sentences PROPERTIES
  PASS_REGULAR_EXPRESSION "the best gets (9[0-9]|100) of 100 others right\nthe small mice are chased by the cat")
set_tests_properties(example.own_model PROPERTIES PASS_REGULAR_EXPRESSION "slope 3, offset -2\n")

troupe_program(example_from_c from_c.c)
target_link_libraries(example_from_c PRIVATE m)
set_target_properties(example_from_c PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF)
add_test(NAME example.from_c COMMAND example_from_c)
set_tests_properties(example.from_c PROPERTIES PASS_REGULAR_EXPRESSION "is above and \\(0, 0\\) is below")

# Debian 12's own CMake file for it names a folder that is not installed.
find_package(MuJoCo MODULE QUIET)
if(MuJoCo_FOUND)
  troupe_program(example_walker walker.cpp)
  target_link_libraries(example_walker PRIVATE MuJoCo::MuJoCo)
  add_test(NAME example.walker COMMAND example_walker ${CMAKE_CURRENT_SOURCE_DIR}/walker.xml 15)
  # An untrained walker gets less than 100.
  set_tests_properties(example.walker PROPERTIES PASS_REGULAR_EXPRESSION "\"return\": ([2-9]|[1-9][0-9])[0-9][0-9]")
endif()

if(TROUPE_TEST_LIBTORCH)
  find_package(Torch REQUIRED GLOBAL)
  add_library(troupe_libtorch INTERFACE)
  target_link_libraries(troupe_libtorch INTERFACE torch)
  target_include_directories(troupe_libtorch SYSTEM INTERFACE ${TORCH_INCLUDE_DIRS})
  target_compile_options(troupe_libtorch INTERFACE "SHELL:-include ${PROJECT_SOURCE_DIR}/cmake/libtorch_under_tidy.h")
  troupe_program(example_libtorch libtorch.cpp)
  target_link_libraries(example_libtorch PRIVATE troupe_libtorch)
endif()

if(TARGET troupe_cuda)
  troupe_program(example_own_cuda_model own_cuda_model.cu)
  set_target_properties(example_own_cuda_model PROPERTIES CUDA_STANDARD 20)
  add_test(NAME example.own_cuda_model COMMAND example_own_cuda_model)
  set_tests_properties(example.own_cuda_model PROPERTIES
    PASS_REGULAR_EXPRESSION "slope 3, offset -2\n" SKIP_REGULAR_EXPRESSION "there is no GPU")
endif()
