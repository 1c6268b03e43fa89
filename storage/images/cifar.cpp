#include "core/check.hpp"
#include "core/hash.hpp"
#include "storage/images/transformer.hpp"
#include "storage/input_file.hpp"

namespace troupe {
namespace {

constexpr std::size_t side = 32;
constexpr std::size_t plane = side * side;

/// A record is its label, or a coarse and a fine one, and then a red, a green and a blue plane.
class Cifar final : public DataSource {
 public:
  Cifar(std::size_t classes, const ImageTransform& transform)
      : classes_(classes), transformer_(transform, {side, side}) {
    require(classes == 10 || classes == 20 || classes == 100, "CIFAR has 10, 20 or 100 classes, not {}", classes);
  }

  void add(const std::filesystem::path& file) {
    const std::size_t label_bytes = classes_ == 10 ? 1 : 2;
    const std::size_t size = label_bytes + (3 * plane);
    InputFile input(file);
    for (std::size_t number = 1;; ++number) {
      const std::string record = input.read_at_most(size);
      if (record.empty()) return;
      const auto label = static_cast<std::uint8_t>(record[classes_ == 100 && record.size() > 1 ? 1 : 0]);
      const char* hint =
          classes_ == 10 ? "CIFAR-100, or no binary file of CIFAR" : "CIFAR-10, or no binary file of CIFAR";
      if (record.size() < size)
        input.refuse(fmt::format("record {} has {} of {} bytes: the file is truncated, or is {}", number, record.size(),
                                 size, hint));
      if (label >= classes_)
        input.refuse(fmt::format("record {} has the label {}: the file is damaged, or is {}", number, label, hint));
      labels_.push_back(label);
      pixels_.append(record, label_bytes);
    }
  }

  [[nodiscard]] Schema schema() const override { return transformer_.schema(true); }
  [[nodiscard]] std::uint64_t size() const override { return labels_.size(); }
  [[nodiscard]] std::uint64_t fingerprint() const override {
    return Hash().add(labels_).add(pixels_).add(std::array{transformer_.fingerprint()}).value();
  }

  void read(const Selection& selection, Batch& batch) const override {
    Picture picture{side, side, std::vector<std::uint8_t>(plane * Picture::pixel_bytes)};
    for (std::size_t row = 0; row < selection.indices.size(); ++row) {
      batch.integers("target")[row] = labels_.at(selection.indices[row]);
      const char* planes = &pixels_[selection.indices[row] * 3 * plane];
      for (std::size_t i = 0; i < 3 * plane; ++i)
        picture.bytes[(i % plane * Picture::pixel_bytes) + (i / plane)] = static_cast<std::uint8_t>(planes[i]);
      transformer_.apply(picture, selection, row, batch);
    }
  }

 private:
  std::size_t classes_;
  Transformer transformer_;
  std::vector<std::uint8_t> labels_;
  std::string pixels_;
};

}  // namespace

Data read_cifar(const std::vector<std::filesystem::path>& files, std::size_t classes, const ImageTransform& transform) {
  const auto data = std::make_shared<Cifar>(classes, transform);
  for (const std::filesystem::path& file : files) data->add(file);
  return data;
}

}  // namespace troupe
