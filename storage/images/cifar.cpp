#include "core/check.hpp"
#include "core/description.hpp"
#include "core/hash.hpp"
#include "storage/images/readers.hpp"
#include "storage/images/transformer.hpp"
#include "storage/input_file.hpp"

namespace troupe {
namespace {

constexpr std::size_t side = 32;
constexpr std::size_t cifar_plane = side * side;

/// A record is its label, or a coarse and a fine one, and then a red, a green and a blue plane.
struct CifarRecords {
  void add(const std::filesystem::path& file) {
    const std::size_t label_bytes = classes == 10 ? 1 : 2;
    const std::size_t size = label_bytes + (3 * cifar_plane);
    InputFile input(file);
    for (std::size_t number = 1;; ++number) {
      const std::string record = input.read_at_most(size);
      if (record.empty()) return;
      const auto label = static_cast<std::uint8_t>(record[classes == 100 && record.size() > 1 ? 1 : 0]);
      const char* hint =
          classes == 10 ? "CIFAR-100, or no binary file of CIFAR" : "CIFAR-10, or no binary file of CIFAR";
      if (record.size() < size)
        input.refuse(fmt::format("record {} has {} of {} bytes: the file is truncated, or is {}", number, record.size(),
                                 size, hint));
      if (label >= classes)
        input.refuse(fmt::format("record {} has the label {}: the file is damaged, or is {}", number, label, hint));
      labels.push_back(label);
      pixels.append(record, label_bytes);
    }
  }

  std::size_t classes = 0;
  std::vector<std::uint8_t> labels{};
  std::string pixels{};
};

void check_labels(std::size_t classes, const Notes& model) {
  const std::optional<bool> was_coarse = is_coarse_in(model);
  if (classes == 10 || !was_coarse || model.contains(new_labels_note)) return;
  require(*was_coarse == (classes == 20), "data.coarse is {}, but was {} in training", classes == 20, *was_coarse);
}

class Cifar final : public DataSource {
 public:
  Cifar(std::shared_ptr<const CifarRecords> records, ImagePreparation preparation)
      : records_(std::move(records)),
        preparation_(std::move(preparation)),
        transformer_(preparation_.transform, {side, side}) {}

  [[nodiscard]] Schema schema() const override { return transformer_.schema(true); }
  [[nodiscard]] std::uint64_t size() const override { return records_->labels.size(); }
  [[nodiscard]] std::uint64_t fingerprint() const override {
    return Hash().add(records_->labels).add(records_->pixels).add(std::array{transformer_.fingerprint()}).value();
  }
  [[nodiscard]] Notes notes() const override {
    const std::size_t classes = records_->classes;
    return preparation_.notes(classes == 10 ? "cifar10" : "cifar100", transformer_.size(), classes == 20);
  }

  [[nodiscard]] Data prepared_for(const Notes& model) const override {
    check_labels(records_->classes, model);
    ImagePreparation prepared = preparation_.for_model(model);
    // The decoding goes into the notes, since the model may be asked about image files.
    const bool is_same = prepared.transform == preparation_.transform && prepared.decoding == preparation_.decoding &&
                         prepared.resumes_0_1 == preparation_.resumes_0_1;
    return is_same ? nullptr : std::make_shared<Cifar>(records_, std::move(prepared));
  }

  void read(const Selection& selection, Batch& batch) const override {
    Picture picture{side, side, std::vector<std::uint8_t>(cifar_plane * Picture::pixel_values)};
    for (std::size_t row = 0; row < selection.indices.size(); ++row) {
      batch.integers("target")[row] = records_->labels.at(selection.indices[row]);
      const char* planes = &records_->pixels[selection.indices[row] * 3 * cifar_plane];
      for (std::size_t i = 0; i < 3 * cifar_plane; ++i)
        picture.bytes[(i % cifar_plane * Picture::pixel_values) + (i / cifar_plane)] =
            static_cast<std::uint8_t>(planes[i]);
      transformer_.apply(picture, selection, row, batch);
    }
  }

 private:
  std::shared_ptr<const CifarRecords> records_;
  ImagePreparation preparation_;
  Transformer transformer_;
};

}  // namespace

Data read_cifar_files(const std::vector<std::filesystem::path>& files, std::size_t classes,
                      const ImagePreparation& preparation, const Notes& model) {
  require(classes == 10 || classes == 20 || classes == 100, "CIFAR has 10, 20 or 100 classes, not {}", classes);
  check_labels(classes, model);
  CifarRecords records{classes};
  for (const std::filesystem::path& file : files) records.add(file);
  return std::make_shared<Cifar>(std::make_shared<const CifarRecords>(std::move(records)),
                                 preparation.for_model(model));
}

Data read_cifar(const std::vector<std::filesystem::path>& files, std::size_t classes, const ImageTransform& transform) {
  return read_cifar_files(files, classes, ImagePreparation::of(transform), {});
}

}  // namespace troupe
