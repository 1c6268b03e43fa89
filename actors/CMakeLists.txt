troupe_folder(actors OPTIMIZE 2 JOINS coordinator+local devices+population+topologies USES troupe_core CAF::CAF)
