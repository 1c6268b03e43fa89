#include "actors/topologies/parameter_server/row_saver.hpp"

#include "storage/safetensors.hpp"
#include "storage/tables/row_files.hpp"

namespace troupe {

namespace fs = std::filesystem;

fs::path RowSaver::folder_for(Need need) const {
  return need == Need::model_file ? tables_folder_for(run_.job().model_file)
                                  : fs::absolute(run_.next_save().tables.folder) / "tables";
}

bool RowSaver::has(Need need) const {
  if (need < Need::checkpoint || run_.checked().tables.empty()) return true;
  const auto saved = saved_.find(need);
  return saved != saved_.end() && saved->second.commit == log_.head().id &&
         saved->second.tables.folder == folder_for(need);
}

Task<> RowSaver::save(Need need, bool has_best) {
  const std::uint32_t shards = log_.head().shards;
  const NodeId leader = run_.context().node();
  SavedTables tables{folder_for(need), run_.job().seed, run_.checked().spec.tables, std::vector<SavedPart>(shards)};
  const SavedTables& before = recovery_.last_saved();
  const bool may_go_on = need == Need::checkpoint && before.folder == tables.folder && before.parts.size() == shards;
  SaveRows request;
  if (need == Need::model_file) request.what = has_best ? SaveRows::What::best_rows : SaveRows::What::latest_rows;
  std::vector<SaveRows> requests;
  for (const std::uint64_t number = run_.new_number(); request.shard < shards; ++request.shard) {
    request.file = fs::path(tables.folder) / row_file_name(run_.progress().step, number, request.shard);
    const bool goes_on = may_go_on && before.parts[request.shard].files.size() < run_.next_save().tables.whole_every;
    request.before = goes_on ? before.parts[request.shard] : SavedPart{};
    requests.push_back(request);
  }

  // Servers that share the leader's disk write only files that it has reserved.
  for (const SaveRows& each : requests)
    run_.ask(leader, {Role::shard},
             SaveRows{.shard = each.shard, .what = SaveRows::What::reservation, .file = each.file});
  co_await run_.replies<Answer>();

  // Rows that the leader writes itself lie beside the model, whatever disks the other servers have.
  for (const SaveRows& each : requests) {
    const bool has_copy = std::ranges::count(recovery_.holders()[each.shard], leader) > 0;
    run_.ask(has_copy ? leader : one_holder(recovery_.holders(), each.shard), {Role::shard}, each);
  }
  std::vector<Reply<Answer>> answers = co_await run_.replies<Answer>();
  for (Reply<Answer>& answer : answers) tables.parts.at(answer.body.shard) = std::move(answer.body.part);
  saved_[need] = {std::move(tables), log_.head().id};
}

Snapshot RowSaver::snapshot(Need need) const {
  if (!saved_.contains(need)) return {};
  const SavedTables& tables = saved_.at(need).tables;
  const bool is_model = need == Need::model_file;
  const std::uint64_t step = is_model ? std::numeric_limits<std::uint64_t>::max() : run_.progress().step;
  return {.tables = tables, .after_writing = [this, tables, step, is_model] { remove_older(tables, step, is_model); }};
}

void RowSaver::remove_older(const SavedTables& tables, std::uint64_t step, bool is_model) const {
  const auto removal = std::make_shared<RemoveOldRows>(tables, file_names(tables), step, is_model);
  const auto find_needed = [removal] {
    try {
      const fs::path folder = fs::path(removal->saved.folder).parent_path();
      removal->kept.merge(removal->is_model ? row_files_of_models_in(folder) : row_files_needed_in(folder));
    } catch (const std::exception&) {
      // A checkpoint that cannot be read may need any of the files.
      removal->step = 0;
    }
  };
  run_.write("tidying up", find_needed, [this, removal] { run_.broadcast(Role::shard, *removal); });
}

}  // namespace troupe
