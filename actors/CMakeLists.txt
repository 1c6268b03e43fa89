troupe_folder(actors OPTIMIZE 2 USES troupe_core CAF::CAF)
