// The coordinator's checkpoints, and the model's file.

#include <fmt/format.h>

#include "actors/coordinator/coordinator.hpp"
#include "core/archive.hpp"
#include "storage/atomic_file.hpp"
#include "storage/safetensors.hpp"

namespace troupe {

void Coordinator::write(std::string what, std::function<void()> work, std::function<void()> done) {
  ++writes_;
  offload({.worker = {ThreadRole::storage},
           .kind = TaskKind::write,
           .work =
               [this, work = std::move(work)] {
                 const WriteGuard guard([this] { return lease_->holds_at(context().now()); });
                 if (WriteGuard::allows_writing()) work();
               },
           .done =
               [this, done = std::move(done)] {
                 --writes_;
                 done();
               },
           .failed =
               [this, what = std::move(what), step = tracker_.progress().step](const TaskOutcome& outcome) {
                 --writes_;
                 may_save_ = false;
                 stop({StopReason::failed, fmt::format("{} of step {} failed: {}", what, step, *outcome.error),
                       "storage", step});
               }});
}

CheckpointContents Coordinator::checkpoint() const {
  return before_last_evaluation_ ? *before_last_evaluation_ : tracker_.checkpoint();
}

Task<> Coordinator::save_checkpoint() {
  // Training waits for a disk that is this far behind, which bounds the memory.
  constexpr std::size_t most_writes = 2;
  co_await until([&] { return writes_ < most_writes; });
  if (may_save_ && !is_ending() && nodes().entries().size() > 1 && compared_at_ != progress().step) {
    co_await settle(Need::weights);
    const WorkPlan no_samples = partitioner_.nothing();
    co_await evaluate(no_samples, false, Hyperparameters());
  }
  Snapshot snapshot;
  if (may_save_) snapshot = co_await settle(Need::checkpoint);
  if (!may_save_) co_return saves_.clear();

  CheckpointContents contents = checkpoint();
  contents.tables = std::move(snapshot.tables);
  contents.sections = std::move(snapshot.sections);
  if (contents.notes != checked().noted.notes())
    contents.sections[job_notes_section] = {1, pack(checked().noted.notes())};
  requested_changes_.clear();
  const std::size_t of_validation = saves_.front().is_of_validation ? 1 : 0;
  validation_writes_ += of_validation;
  write(
      "the checkpoint",
      [sealed = std::move(contents).sealed(), save = std::move(saves_.front().write)] { save(on_host(sealed)); },
      [this, of_validation, after_writing = std::move(snapshot.after_writing)] {
        validation_writes_ -= of_validation;
        after_writing();
      });
  saves_.pop_front();
}

Task<> Coordinator::save_model() {
  // Once the input is put right, the same job should find nothing in its way.
  const bool was_refused = stop_->bad_input && progress().step == 0;
  const bool is_wanted = !job().model_file.empty() && listeners_.has_started() && !was_refused;
  Snapshot snapshot;
  if (is_wanted) snapshot = co_await settle(Need::model_file);
  has_saved_model_ = true;
  if (!is_wanted || snapshot.tables.tables != checked().spec.tables) co_return;
  write(
      "saving the model",
      [ended = result(), tables = snapshot.tables, file = job().model_file] {
        std::filesystem::create_directories(std::filesystem::absolute(file).parent_path());
        save_weights_with(ended.model, tables, file);
        save_members(ended, file);
      },
      std::move(snapshot.after_writing));
}

}  // namespace troupe
