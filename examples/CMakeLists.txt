foreach(example cart_pole first game host_loop online own_model sparse_models)
  troupe_program(example_${example} ${example}.cpp)
endforeach()

foreach(example cart_pole first game host_loop own_model)
  add_test(NAME example.${example} COMMAND example_${example})
  set_tests_properties(example.${example} PROPERTIES TIMEOUT 300)
endforeach()
set_tests_properties(example.first PROPERTIES PASS_REGULAR_EXPRESSION "accuracy (0\\.9[7-9]|1\n)")
set_tests_properties(example.own_model PROPERTIES PASS_REGULAR_EXPRESSION "slope 3, offset -2\n")

if(TARGET troupe_cuda)
  troupe_program(example_own_cuda_model own_cuda_model.cu)
  set_target_properties(example_own_cuda_model PROPERTIES CUDA_STANDARD 20)
  add_test(NAME example.own_cuda_model COMMAND example_own_cuda_model)
  set_tests_properties(example.own_cuda_model PROPERTIES
    PASS_REGULAR_EXPRESSION "slope 3, offset -2\n" SKIP_REGULAR_EXPRESSION "there is no GPU" TIMEOUT 120)
endif()
