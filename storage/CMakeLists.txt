troupe_folder(storage
  SOURCES arrays.cpp atomic_file.cpp checkpoint.cpp data_source.cpp idx.cpp input_file.cpp npy.cpp numbers.cpp
          safetensors.cpp sample_queue.cpp
  USES troupe_core ZLIB::ZLIB)
