// The numbers of the fields are those of TensorFlow's event.proto and summary.proto.

#include <array>
#include <bit>
#include <cerrno>
#include <chrono>
#include <fstream>
#include <protozero/pbf_writer.hpp>

#include "core/check.hpp"
#include "core/text.hpp"
#include "troupe/listeners.hpp"

namespace troupe {
namespace {

using Scalars = std::vector<std::pair<std::string, double>>;

/// CRC-32C, rotated and offset as TFRecord files have it.
std::uint32_t masked_checksum(std::string_view bytes) {
  static constexpr std::array table = [] {
    std::array<std::uint32_t, 256> remainders{};
    for (std::uint32_t byte = 0; byte < remainders.size(); ++byte) {
      std::uint32_t& rest = remainders[byte] = byte;
      for (int bit = 0; bit < 8; ++bit) rest = (rest >> 1U) ^ ((rest & 1U) * 0x82F63B78U);
    }
    return remainders;
  }();
  std::uint32_t sum = ~0U;
  for (const char byte : bytes) sum = table[(sum ^ static_cast<std::uint8_t>(byte)) & 0xFFU] ^ (sum >> 8U);
  return std::rotr(~sum, 15) + 0xA282EAD8U;
}

template <class Number>
std::string bytes_of(Number number) {
  return {reinterpret_cast<const char*>(&number), sizeof number};
}

double wall_time() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

class TensorBoard final : public Listener {
 public:
  explicit TensorBoard(std::filesystem::path folder) : folder_(std::move(folder)) {
    require(!folder_.empty(), "tensorboard: there is no folder");
  }

  [[nodiscard]] ListenerSpec spec() const override { return {.name = "tensorboard", .mode = ListenerMode::watch}; }

  void on_start(const StartEvent& event, Control& control) override {
    std::filesystem::create_directories(folder_);
    // TensorBoard reads a folder's files in the order of their names.
    file_ = folder_ / fmt::format("events.out.tfevents.{:.6f}.troupe", wall_time());
    output_ = std::ofstream(file_, std::ios::binary);
    write(0, [](protozero::pbf_writer& message) { message.add_string(3, "brain.Event:2"); });
    for (const Evaluation& evaluation : event.evaluations) on_validation({evaluation}, control);
    // A session's start makes it forget the steps that a resumed run will take again.
    write(event.step + 1, [](protozero::pbf_writer& message) { protozero::pbf_writer(message, 7).add_enum(1, 1); });
    flush();
  }

  void on_step(const StepEvent& event, Control& /*control*/) override {
    const double seconds = event.compute_seconds + event.exchange_seconds + event.wait_seconds;
    Scalars scalars = {{"train/loss", event.loss}, {"train/lr", event.lr}};
    for (const auto& [name, record] : event.records) scalars.emplace_back("records/" + name, record.mean());
    for (const auto& [name, norm] : event.gradient_norms) scalars.emplace_back("gradient_norms/" + name, norm);
    if (event.member) {
      for (auto& [tag, value] : scalars) tag += fmt::format("/member_{}", *event.member);
    } else {
      scalars.insert(scalars.end(), {{"run/samples_per_second", static_cast<double>(event.samples) / seconds},
                                     {"run/nodes", event.nodes},
                                     {"run/staleness", event.staleness}});
    }
    write_scalars(event.step, scalars);
    if (wall_time() > flushed_at_ + 1) flush();
  }

  void on_validation(const ValidationEvent& event, Control& /*control*/) override {
    Scalars scalars;
    for (const auto& [name, value] : event.evaluation.validation.values)
      scalars.emplace_back("validation/" + name, value);
    for (const Standing& standing : event.leaderboard)
      scalars.emplace_back(fmt::format("score/member_{}", standing.member), standing.score);
    if (!scalars.empty()) write_scalars(event.evaluation.step, scalars);
    flush();
  }

  void on_end(const Result& /*result*/, Control& /*control*/) override {
    flush();
    output_.close();
  }

 private:
  void write_scalars(std::uint64_t step, const Scalars& scalars) {
    write(step, [&](protozero::pbf_writer& message) {
      protozero::pbf_writer summary(message, 5);
      for (const auto& [tag, number] : scalars) {
        protozero::pbf_writer value(summary, 1);
        value.add_string(1, tag);
        value.add_float(2, static_cast<float>(number));
      }
    });
  }

  void write(std::uint64_t step, const std::function<void(protozero::pbf_writer&)>& fill) {
    std::string event;
    protozero::pbf_writer message(event);
    message.add_double(1, wall_time());
    message.add_uint64(2, step);
    fill(message);
    const std::string length = bytes_of(std::uint64_t{event.size()});
    output_ << length << bytes_of(masked_checksum(length)) << event << bytes_of(masked_checksum(event));
    require_written();
  }

  void flush() {
    flushed_at_ = wall_time();
    output_.flush();
    require_written();
  }

  void require_written() const {
    if (output_) return;
    const std::string cause = system_message(errno);
    throw Error(fmt::format("cannot write {}: {}", file_.string(), cause));
  }

  std::filesystem::path folder_;
  std::filesystem::path file_;
  std::ofstream output_;
  double flushed_at_ = 0;
};

}  // namespace

std::shared_ptr<Listener> tensorboard(std::filesystem::path folder) {
  return std::make_shared<TensorBoard>(std::move(folder));
}

}  // namespace troupe
