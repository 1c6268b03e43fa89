troupe_folder(storage OPTIMIZE 2 JOINS .+tables csv+text graphs+images
  USES troupe_core CSV::CSV JPEG::JPEG PNG::PNG Unistring::Unistring ZLIB::ZLIB)
