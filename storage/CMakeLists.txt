troupe_folder(storage OPTIMIZE 2 USES troupe_core CSV::CSV JPEG::JPEG PNG::PNG Unistring::Unistring ZLIB::ZLIB)
