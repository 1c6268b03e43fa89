# topologies/ must not be joined with a folder in it: its registry only declares what those define.
troupe_folder(actors OPTIMIZE 2 JOINS .+shards+topologies compute+job coordinator+topologies/sync+topologies/local
  USES troupe_core CAF::CAF)
