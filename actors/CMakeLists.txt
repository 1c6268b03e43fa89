troupe_folder(actors USES troupe_core CAF::CAF)
