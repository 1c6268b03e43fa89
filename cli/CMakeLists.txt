find_package(CLI11 REQUIRED)

file(GLOB sources RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS *.cpp)
troupe_program(troupe_cli ${sources})
troupe_optimize(troupe_cli 1)
troupe_unity_build(troupe_cli)
target_link_libraries(troupe_cli PRIVATE CLI11::CLI11 fmt::fmt nlohmann_json::nlohmann_json OpenSSL::Crypto)
set_target_properties(troupe_cli PROPERTIES OUTPUT_NAME troupe)

if(TARGET troupe_mpi)
  add_dependencies(troupe_cli troupe_mpi)
endif()

# The command, with the GPU's modules that it may load.
add_custom_target(troupe_command)
foreach(part troupe_cli troupe_cuda troupe_nccl)
  if(TARGET ${part})
    add_dependencies(troupe_command ${part})
  endif()
endforeach()
