troupe_folder(core OPTIMIZE 3 USES cereal::cereal fmt::fmt nlohmann_json::nlohmann_json Threads::Threads xxHash::xxHash)
