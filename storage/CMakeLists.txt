troupe_folder(storage USES troupe_core CSV::CSV JPEG::JPEG PNG::PNG Unistring::Unistring ZLIB::ZLIB)
