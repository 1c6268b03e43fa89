troupe_folder(comm OPTIMIZE 2 EXCEPT nccl.cpp USES troupe_core OpenSSL::SSL)
