#pragma once

// The Cereal archives behind wire messages and checkpoints. Unlike Cereal's own, they check each length against
// the bytes that are left before anything is allocated, and they pass tensors beside the bytes, uncopied.

#include <bit>
#include <cereal/cereal.hpp>
#include <cereal/types/array.hpp>
#include <cereal/types/map.hpp>
#include <cereal/types/optional.hpp>
#include <cereal/types/set.hpp>
#include <cereal/types/string.hpp>
#include <cereal/types/utility.hpp>
#include <cereal/types/variant.hpp>
#include <cereal/types/vector.hpp>
#include <cstring>
#include <string_view>

#include "core/payload.hpp"
#include "troupe/error.hpp"
#include "troupe/listener.hpp"

namespace troupe {

static_assert(std::endian::native == std::endian::little && sizeof(std::size_t) == 8,
              "Troupe's formats are little-endian, with 64-bit sizes");

class Writer : public cereal::OutputArchive<Writer, cereal::AllowEmptyClassElision> {
 public:
  explicit Writer(Payload& payload) : OutputArchive(this), payload_(payload) {}

  void write(const void* data, std::size_t size) { payload_.bytes.append(static_cast<const char*>(data), size); }
  void attach(const Floats& tensor) { payload_.tensors.push_back(tensor); }

 private:
  Payload& payload_;
};

class Reader : public cereal::InputArchive<Reader, cereal::AllowEmptyClassElision> {
 public:
  explicit Reader(const Payload& payload) : InputArchive(this), bytes_(payload.bytes), tensors_(payload.tensors) {}

  void expect(std::size_t size) const {
    if (size > bytes_.size()) throw Error("a length points past the end");
  }
  void read(void* data, std::size_t size) {
    expect(size);
    if (size > 0) std::memcpy(data, bytes_.data(), size);
    bytes_.remove_prefix(size);
  }
  Floats detach() {
    if (tensors_.empty()) throw Error("a tensor is missing");
    Floats tensor = tensors_.front();
    tensors_ = tensors_.subspan(1);
    return tensor;
  }
  [[nodiscard]] bool at_end() const { return bytes_.empty() && tensors_.empty(); }

 private:
  std::string_view bytes_;
  std::span<const Floats> tensors_;
};

template <class T>
concept Number = std::is_arithmetic_v<T>;

template <class T>
concept Archive = std::is_same_v<T, Writer> || std::is_same_v<T, Reader>;

void save(Writer& writer, const Number auto& number) { writer.write(&number, sizeof number); }

template <Number T>
void load(Reader& reader, T& number) {
  std::conditional_t<std::is_same_v<T, bool>, std::uint8_t, T> stored{};
  reader.read(&stored, sizeof stored);
  number = static_cast<T>(stored);
}

template <class T>
void save(Writer& writer, const cereal::BinaryData<T>& block) {
  writer.write(block.data, block.size);
}

template <class T>
void load(Reader& reader, cereal::BinaryData<T>& block) {
  reader.read(block.data, block.size);
}

template <class T>
void save(Writer& writer, const cereal::SizeTag<T>& tag) {
  writer(tag.size);
}

template <class T>
void load(Reader& reader, cereal::SizeTag<T>& tag) {
  reader(tag.size);
  reader.expect(tag.size);
}

template <class T>
void serialize(Archive auto& archive, cereal::NameValuePair<T>& pair) {
  archive(pair.value);
}

inline void save(Writer& writer, const Floats& tensor) {
  writer(!tensor.empty());
  if (!tensor.empty()) writer.attach(tensor);
}

inline void load(Reader& reader, Floats& tensor) {
  bool present = false;
  reader(present);
  tensor = present ? reader.detach() : Floats();
}

void serialize(Archive auto& archive, Summary& summary) {
  archive(summary.count, summary.sum, summary.min, summary.max);
}

void serialize(Archive auto& archive, Scores& scores) { archive(scores.samples, scores.values); }

void serialize(Archive auto& archive, Evaluation& evaluation) {
  archive(evaluation.step, evaluation.epoch, evaluation.train_loss, evaluation.validation, evaluation.records,
          evaluation.member);
}

void serialize(Archive auto& archive, Stop& stop) {
  archive(stop.reason, stop.detail, stop.actor, stop.step, stop.bad_input);
}

void serialize(Archive auto& archive, NonFinite& fault) { archive(fault.actor, fault.value, fault.in_a_row); }

void serialize(Archive auto& archive, Tensor& tensor) { archive(tensor.name, tensor.shape, tensor.trained); }

void serialize(Archive auto& archive, Stretch& stretch) {
  archive(stretch.member, stretch.step, stretch.seed, stretch.settings, stretch.noise);
}

template <class... Values>
Payload pack(const Values&... values) {
  Payload payload;
  Writer writer(payload);
  writer(values...);
  return payload;
}

/// Throws if the payload holds anything but exactly these values.
template <class... Values>
void unpack(const Payload& payload, Values&... values) {
  Reader reader(payload);
  reader(values...);
  if (!reader.at_end()) throw Error("there is data past the end");
}

}  // namespace troupe

CEREAL_SETUP_ARCHIVE_TRAITS(troupe::Reader, troupe::Writer)
