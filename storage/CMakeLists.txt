troupe_folder(storage
  SOURCES arrays.cpp atomic_file.cpp checkpoint.cpp data_source.cpp idx.cpp input_file.cpp npy.cpp numbers.cpp
          pedigree.cpp progress.cpp safetensors.cpp sample_queue.cpp
          csv/cells.cpp csv/coding.cpp csv/columns.cpp csv/csv.cpp csv/decimal_mark.cpp csv/fitting.cpp csv/samples.cpp csv/sheet.cpp
          graphs/adjacency.cpp graphs/edge_list.cpp graphs/neighbourhoods.cpp graphs/walks.cpp
          images/cifar.cpp images/image_files.cpp images/picture.cpp images/transformer.cpp
          tables/row_files.cpp tables/row_map.cpp tables/row_source.cpp tables/sparse_table.cpp tables/stored_tables.cpp
          text/libsvm.cpp text/lines.cpp text/records.cpp text/slots.cpp
  USES troupe_core CSV::CSV PNG::PNG TurboJPEG::TurboJPEG Unistring::Unistring ZLIB::ZLIB)
