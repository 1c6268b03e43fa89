# The module for the exchange mpi, built against whichever MPI the machine has.
set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI 3 QUIET COMPONENTS CXX)
if(MPI_CXX_FOUND)
  troupe_module(troupe_mpi COMPONENT mpi SOURCES comm/mpi.cpp USES MPI::MPI_CXX)
else()
  message(STATUS "MPI's headers were not found: Troupe will have no exchange mpi")
endif()
