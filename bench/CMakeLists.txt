foreach(program big_table many_members tick)
  troupe_program(bench_${program} ${program}.cpp)
endforeach()
set_target_properties(bench_tick PROPERTIES ENABLE_EXPORTS ON)

# Only its counts decide. It replaces malloc, so it is left out under the sanitizers.
add_test(NAME system.acting_neither_allocates_nor_locks COMMAND bench_tick 50000)
set_tests_properties(system.acting_neither_allocates_nor_locks PROPERTIES LABELS system TIMEOUT 120)
