troupe_folder(storage USES troupe_core CSV::CSV PNG::PNG TurboJPEG::TurboJPEG Unistring::Unistring ZLIB::ZLIB)
