// Formats 1 and 2 kept every topology's state in one record. The tuples here are that record's layout, and version 1
// of the sections that it is cut into. Neither may change.

#include "storage/old_checkpoints.hpp"

#include <array>
#include <cereal/types/tuple.hpp>

#include "core/archive.hpp"
#include "core/hash.hpp"

namespace troupe {
namespace {

using StateIdLayout = std::pair<std::uint64_t, std::uint64_t>;
using MemberLayout = std::tuple<StateIdLayout, std::uint64_t, Hyperparameters, std::uint64_t, LossSums, LossSums,
                                Evaluation, std::optional<Stop>>;
using LineagesLayout = std::tuple<std::map<std::uint64_t, std::pair<StateIdLayout, Stretch>>, std::uint64_t,
                                  std::vector<MemberLayout>, std::optional<MemberLayout>, StateIdLayout>;

struct OldReplica {
  /// Its weights, or its residual under threshold sharing.
  Floats vector{};
  std::vector<Floats> slots{};
  std::uint64_t updates = 0;
  float threshold = 0;

  void serialize(auto& archive) { archive(vector, slots, updates, threshold); }
};

struct OldRecord {
  Settings settings;
  std::vector<Tensor> tensors;
  Progress progress;
  ModelState state;
  Notes notes;
  // The parameter server's.
  std::uint64_t run = 0;
  std::uint32_t servers = 0;
  std::map<std::uint32_t, std::vector<RowBlock>> trainer_rows;
  // Those of replicas. The parameter server kept its trainers' states among them.
  std::uint64_t rounds = 0;
  std::uint64_t updates = 0;
  std::vector<double> shares;
  std::map<std::uint32_t, OldReplica> replicas;
  // A population's.
  LineagesLayout lineages;
  std::map<StateIdLayout, LocalState> members;

  void read(const Payload& payload) {
    Progress& p = progress;
    unpack(payload, settings, tensors, run, servers, p.step, p.updates, p.samples, p.skipped_steps, p.skipped_samples,
           p.skipped_in_a_row, p.lost_samples, p.lost_updates, p.repeated_steps, p.bytes_sent, p.train_seconds, p.data,
           rounds, updates, shares, p.evaluation_due, p.epochs_announced, p.epoch_loss, p.loss_since_evaluation,
           p.member, p.window, p.evaluations, p.best, p.best_kept_by, p.listeners, p.changes, state, lineages, members,
           replicas, notes);
  }

  Payload parameter_server() {
    std::map<std::uint32_t, std::pair<LocalState, std::vector<RowBlock>>> trainers;
    for (const auto& [number, old] : replicas)
      trainers[number] = {{{.weights = old.vector, .slots = old.slots}, old.updates}, trainer_rows[number]};
    return pack(run, servers, trainers);
  }

  [[nodiscard]] Payload method(bool has_residuals) const {
    using Vectors = std::vector<Floats>;
    std::map<std::uint64_t, std::tuple<Floats, Vectors, std::uint64_t, Vectors, std::vector<double>>> states;
    for (const auto& [number, old] : replicas) {
      states[number] = {old.vector, old.slots, old.updates, {}, {}};
      if (has_residuals) states[number] = {{}, old.slots, old.updates, {old.vector}, {double{old.threshold}}};
    }
    return pack(updates, shares.empty() ? std::vector{static_cast<double>(rounds)} : shares, states);
  }

  Sections sections() {
    Sections all = {
        {"job", {1, pack(settings, tensors, notes)}}, {"progress", {1, pack(progress)}}, {"model", {1, pack(state)}}};
    const std::string type = settings["topology.type"];
    if (type == "parameter_server") {
      all[type] = {1, parameter_server()};
    } else if (type == "population") {
      all[type] = {1, pack(lineages, members)};
    } else if (type != "sync") {
      all["method"] = {1, method(type == "threshold")};
    }
    return all;
  }
};

}  // namespace

Floats read_vector(InputFile& input, std::uint64_t size) {
  if (size == 0) input.refuse("the file is damaged: it has an empty vector");
  input.expect(size, sizeof(float));
  const Floats vector = Floats::allocate(size);
  input.read(vector.data(), vector.span().size_bytes());
  return vector;
}

CheckpointBody read_old_checkpoint(InputFile& input, const CheckpointHeader& header) {
  const auto [bytes, vectors, vector_size] = input.read_number<std::array<std::uint64_t, 3>>();
  CheckpointBody body{input.read_text(header.manifest_bytes)};
  Payload state{input.read_text(bytes)};
  Hash hash;
  hash.add(body.manifest).add(state.bytes);
  while (state.tensors.size() < vectors) hash.add(state.tensors.emplace_back(read_vector(input, vector_size)).span());
  Payload rows;
  if (header.version == 2) {
    rows.bytes = input.read_text(input.read_number<std::uint64_t>());
    const auto blocks = input.read_number<std::uint64_t>();
    hash.add(std::array{rows.bytes.size()}).add(rows.bytes).add(std::array{blocks});
    while (rows.tensors.size() < blocks) {
      const Floats& block = rows.tensors.emplace_back(read_vector(input, input.read_number<std::uint64_t>()));
      hash.add(std::array{block.size()}).add(block.span());
    }
  }
  input.expect_end();
  if (hash.value() != header.checksum) input.refuse("the file is damaged: its checksum does not match");
  try {
    OldRecord record;
    record.read(state);
    if (header.version == 2) unpack(rows, record.trainer_rows);
    body.sections = record.sections();
  } catch (const std::exception& error) {
    input.refuse(std::string("the file is damaged: ") + error.what());
  }
  return body;
}

}  // namespace troupe
