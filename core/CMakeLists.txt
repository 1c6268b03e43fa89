troupe_folder(core
  SOURCES batch.cpp floats.cpp halves.cpp hash.cpp labels.cpp log.cpp random.cpp result.cpp seeds.cpp tensors.cpp text.cpp threads.cpp
          vector_math.cpp
  USES cereal::cereal fmt::fmt nlohmann_json::nlohmann_json spdlog::spdlog Threads::Threads xxHash::xxHash)
