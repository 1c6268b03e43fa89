troupe_folder(comm EXCEPT nccl.cpp USES troupe_core OpenSSL::SSL)
