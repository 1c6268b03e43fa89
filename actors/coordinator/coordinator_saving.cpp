// The coordinator's checkpoints, and the model's file.

#include <fmt/format.h>

#include "actors/coordinator/coordinator.hpp"
#include "storage/checkpoint.hpp"
#include "storage/safetensors.hpp"

namespace troupe {

void Coordinator::write(std::string what, std::function<void()> work, std::function<void()> done) {
  ++writes_;
  offload({.worker = {ThreadRole::storage},
           .kind = TaskKind::write,
           .work = std::move(work),
           .done =
               [this, done = std::move(done)] {
                 --writes_;
                 done();
                 advance();
               },
           .failed =
               [this, what = std::move(what), step = ledger_.progress().step](const TaskOutcome& outcome) {
                 --writes_;
                 may_save_ = false;
                 stop({StopReason::failed, fmt::format("{} of step {} failed: {}", what, step, *outcome.error),
                       "storage", step});
                 advance();
               }});
}

bool Coordinator::save() {
  // Training waits for a disk that is this far behind, which bounds the memory.
  constexpr std::size_t most_writes = 2;
  if (writes_ >= most_writes) return false;
  if (!may_save_) {
    saves_.clear();
    return true;
  }
  if (!has_reached(Goal::checkpoint)) return work_towards(Goal::checkpoint);
  const Checkpoint checkpoint = take_checkpoint();
  requested_changes_.clear();
  const std::size_t of_validation = saves_.front().is_of_validation ? 1 : 0;
  validation_writes_ += of_validation;
  write(
      "the checkpoint", [checkpoint, save = std::move(saves_.front().write)] { save(on_host(checkpoint)); },
      [this, tables = CheckpointContents::of(checkpoint).tables, step = checkpoint.step(), of_validation] {
        validation_writes_ -= of_validation;
        after_saving(tables, step, false);
      });
  saves_.pop_front();
  return true;
}

bool Coordinator::save_model() {
  // Once the input is put right, the same job should find nothing in its way.
  const bool was_refused = stop_->bad_input && ledger_.progress().step == 0;
  const bool is_wanted = !job().model_file.empty() && audience_.has_started() && !was_refused;
  if (is_wanted && !has_reached(Goal::model)) return work_towards(Goal::model);
  has_saved_model_ = true;
  const SavedTables tables = models_tables();
  if (!is_wanted || tables.tables != checked().spec.tables) return true;
  write(
      "saving the model",
      [ended = result(), tables, file = job().model_file] {
        std::filesystem::create_directories(std::filesystem::absolute(file).parent_path());
        save_weights_with(ended.model, tables, file);
        save_members(ended, file);
      },
      [this, tables] { after_saving(tables, std::numeric_limits<std::uint64_t>::max(), true); });
  return true;
}

}  // namespace troupe
