troupe_folder(comm OPTIMIZE 2 EXCEPT mpi.cpp nccl.cpp USES troupe_core OpenSSL::SSL)
target_include_directories(troupe_comm SYSTEM PUBLIC ${ASIO_INCLUDE_DIR})
