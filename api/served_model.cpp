#include "api/served_model.hpp"

#include <algorithm>
#include <numeric>

#include "core/check.hpp"
#include "core/tensors.hpp"
#include "models/class_outputs.hpp"
#include "models/description.hpp"
#include "models/layer_graph.hpp"
#include "models/population/ensemble.hpp"

namespace troupe {

ModelPool::ModelPool(ModelFactory factory, Notes notes) : factory_(std::move(factory)), notes_(std::move(notes)) {
  const Loan first = borrow();
  spec_ = first->model->spec();
  const auto* network = dynamic_cast<const LayerGraph*>(first->model.get());
  if (network == nullptr || !spec_.tables.empty()) return;
  columns_ = network->inputs();
  const Schema trained = ModelDescription::in(notes_).value_or(ModelDescription()).columns;
  for (Column& column : columns_) {
    const auto same = std::ranges::find(trained, column.name, &Column::name);
    const bool was_integer = same != trained.end() && same->type == ColumnType::integer;
    if (was_integer || std::ranges::count(network->integer_inputs(), column.name) > 0)
      column.type = ColumnType::integer;
  }
}

std::unique_ptr<Model> ModelPool::make() const {
  std::unique_ptr<Model> model = factory_();
  require(model != nullptr, "predictor: the model's factory returned null");
  model->prepare_for(notes_);
  return model;
}

void ModelPool::fill(Instance& instance) const {
  if (instance.model) return;
  instance.model = make();
  auto* network = dynamic_cast<LayerGraph*>(instance.model.get());
  if (network == nullptr || !network->spec().tables.empty() || network->has_host_layers()) return;
  instance.network = network;
  instance.scratch.reserve();
}

ModelPool::Loan ModelPool::borrow() {
  Instance* idle = instances_.find([](Instance& each) { return !each.is_lent.exchange(true); });
  Loan loan(idle != nullptr ? idle : &instances_.add(), [](Instance* own) { own->is_lent = false; });
  fill(*loan);
  return loan;
}

ModelPool::Instance& ModelPool::spare() {
  fill(spare_);
  return spare_;
}

ServedModel::ServedModel(std::shared_ptr<ModelPool> models, const Weights& weights, std::size_t instances)
    : models_(std::move(models)),
      members_(ensemble_size(weights)),
      weights_(arranged(
          weights, members_ > 0 ? ensemble_of(models_->make(), members_)->spec().tensors : models_->spec().tensors)),
      labels_(weights.notes()) {
  require_same_tables(weights, models_->spec().tables);
  if (instances > 0) require_saved_model(models_->spec(), weights.notes(), Purpose::serving);
  if (models_->columns().empty()) return;
  if (instances == 0) warm(models_->spare());
  std::vector<ModelPool::Loan> loans;
  while (loans.size() < instances) warm(*loans.emplace_back(models_->borrow()));
}

Pass ServedModel::pass_for(const Batch& batch) const {
  return {.weights = weights_.values(), .batch = batch, .step = weights_.step()};
}

void ServedModel::warm(ModelPool::Instance& instance) const {
  if (!serves_directly(instance)) return;
  for (const std::size_t samples : {instance.network->samples_to_serve(), std::size_t{1}}) {
    const Batch zeros(models_->columns(), samples);
    Pass pass = pass_for(zeros);
    std::vector<float> outputs(samples * instance.network->output_width(pass));
    instance.network->serve(pass, copies_, instance.scratch, outputs);
  }
}

std::vector<float> ServedModel::predict(ModelPool::Instance& instance, const Batch& batch) const {
  // A model that throws is not used again.
  std::unique_ptr<Model> own = std::move(instance.model);
  LayerGraph* network = std::exchange(instance.network, nullptr);
  const std::unique_ptr<Model> ensemble =
      members_ > 0 ? ensemble_of({std::shared_ptr<Model>(), own.get()}, members_) : nullptr;
  Model& model = ensemble ? *ensemble : *own;
  const std::vector<Table>& tables = models_->spec().tables;
  std::vector<std::vector<std::uint64_t>> keys(tables.size());
  if (!keys.empty()) model.name_keys(batch, keys);
  std::vector<std::vector<std::uint32_t>> numbers(keys.size());
  std::vector<std::vector<float>> values(keys.size());
  std::vector<Rows> rows;
  for (std::size_t i = 0; i < keys.size(); ++i) {
    numbers[i].resize(keys[i].size());
    std::iota(numbers[i].begin(), numbers[i].end(), 0);
    values[i] = weights_.tables()->look_up(tables[i].name, keys[i]);
    rows.push_back({tables[i].width, numbers[i], values[i].data()});
  }
  Pass pass = pass_for(batch);
  pass.rows = rows;
  model.predict(pass);
  instance.model = std::move(own);
  instance.network = network;
  return std::move(pass.outputs);
}

std::vector<float> ServedModel::outputs(const Batch& batch) const {
  if (batch.size() == 0) return {};
  const ModelPool::Loan loan = models_->borrow();
  if (!serves_directly(*loan)) return predict(*loan, batch);
  Pass pass = pass_for(batch);
  std::vector<float> all(batch.size() * loan->network->output_width(pass));
  loan->network->serve(pass, copies_, loan->scratch, all);
  return all;
}

void ServedModel::outputs(const Batch& batch, std::span<float> into) const {
  const ModelPool::Loan loan = models_->borrow();
  Pass pass = pass_for(batch);
  if (serves_directly(*loan)) return loan->network->serve(pass, copies_, loan->scratch, into);
  const std::vector<float> all = batch.size() == 0 ? std::vector<float>() : predict(*loan, batch);
  require(all.size() == into.size(), "there is room for {} outputs, but there are {}", into.size(), all.size());
  std::ranges::copy(all, into.begin());
}

std::vector<std::string> ServedModel::answers(const Batch& batch) const {
  const std::vector<float> all = outputs(batch);
  const ModelSpec& spec = models_->spec();
  const std::string loss = spec.settings.contains("loss") ? spec.settings.at("loss") : "";
  std::vector<std::string> lines(batch.size());
  if (all.empty()) return lines;
  const ClassOutputs layout = spec.class_outputs.value_or(ClassOutputs{all.size() / batch.size()});
  const std::size_t positions = all.size() / batch.size() / layout.classes;
  std::vector<float> scores(layout.classes);
  for (std::size_t row = 0; row < batch.size() * positions; ++row) {
    for (std::size_t i = 0; i < scores.size(); ++i) scores[i] = all[scores_at(layout, positions, row)[i]];
    lines[row / positions] += (row % positions == 0 ? "" : " ") + labels_.answer(scores, loss);
  }
  return lines;
}

}  // namespace troupe
