#pragma once

#include "actors/node.hpp"
#include "actors/stage/live_stage.hpp"
#include "troupe/runtime.hpp"

namespace troupe {

/// What a host's handle keeps. It may outlive the runtime.
struct Run::State {
  std::shared_ptr<LiveStage> stage;
  std::shared_ptr<Showcase> showcase;
  Hyperparameters hyperparameters;
};

/// Takes this node out of a run, which on the coordinator cancels it.
void withdraw(LiveStage& stage, std::string detail);

}  // namespace troupe
