#include "api/devices.hpp"

#include <numeric>
#include <ranges>
#include <set>

#include "api/modules.hpp"
#include "core/characters.hpp"
#include "core/check.hpp"
#include "core/text.hpp"
#include "core/threads.hpp"
#include "models/cpu/backend.hpp"
#include "models/gpu.hpp"
#include "models/layer_graph.hpp"

namespace troupe {
namespace {

/// Empty for all of them.
std::vector<std::uint32_t> listed_cards(std::string_view device) {
  constexpr std::string_view prefix = "cuda:";
  if (device == "cuda") return {};
  bool is_valid = device.starts_with(prefix) && device != prefix;
  std::vector<std::uint32_t> cards;
  for (const auto word : std::views::split(device.substr(is_valid ? prefix.size() : 0), ',')) {
    const auto number = parsed_as<std::uint32_t>({word.data(), word.size()});
    is_valid &= number.has_value();
    cards.push_back(number.value_or(0));
  }
  require(is_valid, "the device \"{}\" is not cpu, cuda, or a list of cards such as cuda:0,1", device);
  return cards;
}

std::vector<std::uint32_t> machine_cards(const std::string& device) {
  std::vector<std::uint32_t> cards = listed_cards(device);
  std::uint32_t count = 0;
  try {
    count = load_cuda().count();
  } catch (const InputError& error) {
    reject("cannot use the device \"{}\": {}", device, error.what());
  }
  for (const std::uint32_t card : cards)
    require(card < count, "there is no cuda:{}: this process sees {}, counted from 0", card, counted(count, "card"));
  if (!cards.empty()) return cards;
  cards.resize(count);
  std::iota(cards.begin(), cards.end(), 0);
  return cards;
}

/// Where there are more processes than GPUs, they take turns.
std::vector<std::uint32_t> share_of(const std::vector<std::uint32_t>& cards, MachineShare share) {
  if (cards.size() < share.processes) return {cards[share.index % cards.size()]};
  const std::span own = Range{0, cards.size()}.part(share.index, share.processes).of(std::span(cards));
  return {own.begin(), own.end()};
}

/// A module cannot call what the library hides, other than through such an interface.
class NetworkOnCards final : public GpuNetwork {
 public:
  explicit NetworkOnCards(std::unique_ptr<Model> model) : model_(std::move(model)) {}

  [[nodiscard]] graph::Graph lowered(GraphPurpose purpose, const Schema& schema, graph::Bf16Rule bf16) const override {
    return graph::lower(network().graph_for(purpose, schema),
                        {.differentiates = purpose.results == GraphPurpose::Results::losses, .bf16 = bf16});
  }
  void check_targets(const Batch& batch, bool training) const override { network().check_numbers(batch, training); }

 private:
  [[nodiscard]] const LayerGraph& network() const { return dynamic_cast<const LayerGraph&>(*model_); }

  std::unique_ptr<Model> model_;
};

std::shared_ptr<const GpuJob> gpu_job(const CheckedJob& checked, Exchange exchange) {
  require(dynamic_cast<const BuiltInRule*>(checked.rule.get()) != nullptr, "a custom optimizer runs only on the CPU");
  require(checked.tables.empty(), "a model with tables runs only on the CPU");
  require(checked.spec.policies.empty(), "a model with policies runs only on the CPU");
  const auto* network = dynamic_cast<const LayerGraph*>(checked.model.get());
  const auto* own = dynamic_cast<const CudaModel*>(checked.model.get());
  if (network != nullptr) network->require_built_in_parts();
  return std::make_shared<const GpuJob>(
      GpuJob{.network = network != nullptr ? std::make_shared<NetworkOnCards>(checked.job.model()) : nullptr,
             .model = checked.job.model,
             .is_cuda_model = own != nullptr,
             .is_replayable = network != nullptr || (own != nullptr && own->is_replayable()),
             .spec = checked.spec,
             .size = checked.size,
             .precision = checked.job.precision,
             .clip = checked.job.clip,
             .blocks = checked.blocks,
             .group_of = checked.group_of,
             .buckets = exchange == Exchange::host ? std::vector<Range>() : buckets_of(*checked.tensors)});
}

}  // namespace

void place_on_devices(const RuntimeOptions& options, MachineShare share, Placement& placement) {
  require(share.index < share.processes, "runtime: there is no share {} of {}, counted from 0", share.index,
          share.processes);
  // MPI is a matter of the transport. The actors do as they would without it.
  placement.exchange = options.exchange == Exchange::mpi ? Exchange::host : options.exchange;
  std::vector<std::uint32_t>& cards = placement.cards;
  if (options.device == "cpu") {
    placement.trainers = options.trainers.value_or(std::max(available_cores() / share.processes, 1U));
  } else {
    cards = machine_cards(options.device);
    require(placement.exchange == Exchange::host || cards.size() >= share.processes,
            "NCCL needs a card for each process, but this machine's {} processes share {}; if each has been given its "
            "own, set TROUPE_LOCAL_NODES=1",
            share.processes, counted(cards.size(), "card"));
    cards = share_of(cards, share);
    placement.trainers = options.trainers.value_or(cards.size());
    require(placement.trainers <= cards.size(), "each trainer needs a card, but this process has {} and {}",
            counted(placement.trainers, "trainer"), counted(cards.size(), "card"));
    cards.resize(placement.trainers);
  }
  // With GPUs, the cores that drive none are free to decode. A feeder's further threads start only for slow data.
  const auto on_cards = static_cast<std::uint32_t>(cards.size());
  placement.feeders = options.feeders.value_or(
      cards.empty() ? 0 : std::max(available_cores() / share.processes, 2 * on_cards) - on_cards);
  if (placement.exchange == Exchange::host) return;
  require(!cards.empty(), "NCCL needs the device cuda, and a trainer, on every node");
  require(std::set(cards.begin(), cards.end()).size() == cards.size(), "NCCL cannot have two trainers on one card");
  load_nccl();
}

void equip(Node& node) {
  const Placement& placement = node.placement;
  constexpr std::array exchanges = {"host", "nccl", "nccl-bf16"};
  const Job& whole = node.checked.job;
  require(placement.exchange == Exchange::host || (std::holds_alternative<Sync>(whole.topology) && whole.learn),
          "NCCL is only for the gradients of sync averaging");
  require(placement.exchange == Exchange::host || node.checked.spec.scores.empty(),
          "NCCL does not carry a model's records");
  require(placement.exchange == Exchange::host || node.checked.compression == Compression::none,
          "topology.compression is not for NCCL, whose own 16 bits are the exchange nccl-bf16");
  node.checked.shared_settings["exchange"] = exchanges.at(static_cast<std::size_t>(placement.exchange));
  if (placement.cards.empty()) {
    if (placement.trainers > 0 && whole.precision != Precision::float32 &&
        (whole.precision != Precision::bf16 || !cpu::has_bf16()))
      node.log.warn("this node's processor lacks the job's precision, and computes in float32");
    return;
  }
  const auto make_device = [placement](const CheckedJob& checked, std::vector<std::shared_ptr<Gpu>>& cards) {
    const std::shared_ptr<const GpuJob> job = gpu_job(checked, placement.exchange);
    for (const std::uint32_t ordinal : placement.cards) cards.push_back(load_cuda().make(job, ordinal, cards.size()));
    return gpu_device(cards, job->is_replayable && checked.compression == Compression::none);
  };
  std::vector<std::shared_ptr<Gpu>> cards;
  node.device = make_device(node.checked, cards);
  node.make_device = [make_device](const CheckedJob& variant) {
    std::vector<std::shared_ptr<Gpu>> own;
    return make_device(variant, own);
  };
  if (placement.exchange != Exchange::host) node.nccl.emplace(Nccl{load_nccl(), cards});
}

std::uint32_t cuda_cards() {
  try {
    return load_cuda().count();
  } catch (const InputError&) {
    return 0;
  }
}

}  // namespace troupe
