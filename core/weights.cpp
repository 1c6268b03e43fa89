#include "troupe/weights.hpp"

#include "core/check.hpp"
#include "core/tensors.hpp"
#include "core/text.hpp"

namespace troupe {

Weights::Weights() : tensors_(std::make_shared<const std::vector<Tensor>>()) {}

Weights::Weights(std::vector<Tensor> tensors, std::vector<float> values, std::uint64_t step)
    : tensors_(std::make_shared<const std::vector<Tensor>>(std::move(tensors))),
      size_(total_size(*tensors_)),
      step_(step) {
  require(values.size() == size_, "weights: the tensors need {} values, not {}", size_, values.size());
  values_ = [owner = std::make_shared<const std::vector<float>>(std::move(values))] { return owner->data(); };
}

Weights::Weights(std::shared_ptr<const std::vector<Tensor>> tensors, std::function<const float*()> values,
                 std::uint64_t step)
    : tensors_(std::move(tensors)), values_(std::move(values)), size_(total_size(*tensors_)), step_(step) {}

std::span<const float> Weights::operator[](std::string_view name) const {
  std::size_t offset = 0;
  for (const Tensor& tensor : *tensors_) {
    if (tensor.name == name) return values().subspan(offset, element_count(tensor.shape));
    offset += element_count(tensor.shape);
  }
  reject("weights: there is no tensor \"{}\"", name);
}

Weights Weights::with_tables(std::shared_ptr<const Tables> tables) const {
  Weights weights = *this;
  weights.tables_ = std::move(tables);
  return weights;
}

const Notes& Weights::notes() const {
  static const Notes none;
  static const Notes of_0_1 = {{"saved_by_0.1", "true"}};
  if (notes_ && !notes_->empty()) return *notes_;
  // Troupe 0.1 gave models with tables no notes, and read their keys in another way. Later ones that have lost their
  // notes have a tensor that tells them apart.
  return tables_ && std::ranges::count(*tensors_, "separate_slots", &Tensor::name) == 0 ? of_0_1 : none;
}

Weights Weights::with_notes(Notes notes) const {
  Weights weights = *this;
  weights.notes_ = std::make_shared<const Notes>(std::move(notes));
  return weights;
}

Weights Weights::with_notes_of(const Weights& other) const {
  Weights weights = *this;
  weights.notes_ = other.notes_;
  return weights;
}

}  // namespace troupe
