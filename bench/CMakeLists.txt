foreach(program big_table exchange many_members ppo rollouts serve tick)
  troupe_program(bench_${program} ${program}.cpp)
endforeach()
set_target_properties(bench_tick PROPERTIES ENABLE_EXPORTS ON)

# It reaches the kernels, which the library hides.
if(OneDNN_FOUND)
  add_executable(bench_kernels kernels.cpp)
  target_link_libraries(bench_kernels PRIVATE ${TROUPE_OBJECTS} troupe_modules)
  troupe_warnings(bench_kernels)
endif()

find_package(OpenMP COMPONENTS CXX)
if(OneDNN_FOUND AND OpenMP_FOUND)
  troupe_program(bench_onednn_mlp peers/onednn_mlp.cpp)
  target_link_libraries(bench_onednn_mlp PRIVATE OneDNN::OneDNN OpenMP::OpenMP_CXX)
  target_compile_options(bench_onednn_mlp PRIVATE -march=native -fno-math-errno)
endif()

if(TARGET troupe_mpi)
  troupe_program(bench_mpi_allreduce peers/mpi_allreduce.cpp)
  target_link_libraries(bench_mpi_allreduce PRIVATE MPI::MPI_CXX)
  add_dependencies(bench_exchange troupe_mpi)
endif()

# For the lint: the benchmark builds it against the peers' own LibTorch.
if(TARGET troupe_libtorch)
  troupe_program(bench_libtorch_dense EXCLUDE_FROM_ALL peers/libtorch_dense.cpp)
  target_link_libraries(bench_libtorch_dense PRIVATE troupe_libtorch)
endif()

# Only its counts decide. It replaces malloc, so it is left out under the sanitizers.
add_test(NAME system.acting_neither_allocates_nor_locks COMMAND bench_tick 50000)
set_tests_properties(system.acting_neither_allocates_nor_locks PROPERTIES LABELS system TIMEOUT 120)
