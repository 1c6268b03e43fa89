#include "api/c/callbacks.hpp"

#include "core/check.hpp"
#include "core/text.hpp"
#include "models/targets.hpp"

namespace troupe::c {
namespace {

void require_zero(int result, std::string_view callback) {
  if (result != 0) throw Error(fmt::format("the callback `{}` returned {}", callback, result));
}

class CallbackModel final : public Model {
 public:
  CallbackModel(const troupe_model& callbacks, ModelSpec spec) : callbacks_(callbacks), spec_(std::move(spec)) {}

  [[nodiscard]] ModelSpec spec() const override { return spec_; }

  void check(const Schema& schema) const override {
    if (schema.empty() && callbacks_.inputs + callbacks_.targets == 0) return;
    require_width(schema, "input", callbacks_.inputs);
    require_width(schema, "target", callbacks_.targets);
    require(std::ranges::count(schema, "weight", &Column::name) == 0, "a model in C cannot weight its samples");
  }

  void initialize(std::span<float> weights, Random& random) const override {
    if (callbacks_.initialize != nullptr)
      require_zero(callbacks_.initialize(callbacks_.user, random(), weights.data()), "initialize");
  }

  double gradient(Pass& pass, std::span<float> gradient) override {
    troupe_pass call = call_for(pass);
    if (callbacks_.targets > 0) {
      const Targets targets(pass.batch);
      targets_.resize(targets.size());
      for (std::size_t i = 0; i < targets.size(); ++i) targets_[i] = static_cast<float>(targets[i]);
      call.targets = targets_.data();
    }
    double loss = 0;
    require_zero(callbacks_.gradient(callbacks_.user, &call, &loss, gradient.data()), "gradient");
    return loss;
  }

  double score(Pass& pass) override {
    if (callbacks_.predict != nullptr) predict(pass);
    return Model::score(pass);
  }

  void predict(Pass& pass) override {
    require(callbacks_.predict != nullptr, "the model has no callback `predict`");
    require_width(pass.batch.schema(), "input", callbacks_.inputs);
    const troupe_pass call = call_for(pass);
    pass.outputs.assign(pass.batch.size() * callbacks_.outputs, 0);
    require_zero(callbacks_.predict(callbacks_.user, &call, pass.outputs.data()), "predict");
  }

 private:
  static void require_width(const Schema& schema, std::string_view name, std::size_t width) {
    const auto column = std::ranges::find(schema, name, &Column::name);
    require(
        column == schema.end() ? width == 0 : column->type != ColumnType::keys && element_count(column->shape) == width,
        "the model takes {} for a sample, but the data has {}", counted(width, name), to_text(schema));
  }

  [[nodiscard]] troupe_pass call_for(Pass& pass) const {
    return {.weights = pass.weights.data(),
            .samples = pass.batch.size(),
            .inputs = callbacks_.inputs > 0 ? pass.batch.dense("input").data() : nullptr,
            .targets = nullptr,
            .training = pass.training ? 1 : 0,
            .step = pass.step,
            .seed = pass.random()};
  }

  troupe_model callbacks_;
  ModelSpec spec_;
  std::vector<float> targets_;
};

class CallbackData final : public DataSource {
 public:
  explicit CallbackData(const troupe_data& callbacks) : callbacks_(callbacks) {}

  [[nodiscard]] Schema schema() const override {
    return {{"input", ColumnType::dense, shape_of(callbacks_.input)},
            {"target", ColumnType::dense, shape_of(callbacks_.target)}};
  }
  [[nodiscard]] std::uint64_t size() const override { return callbacks_.samples; }

  void read(const Selection& selection, Batch& batch) const override {
    const std::span<float> inputs = batch.dense("input");
    const std::span<float> targets = batch.dense("target");
    const std::size_t rows = batch.size();
    for (std::size_t row = 0; row < rows; ++row) {
      require_zero(callbacks_.read(callbacks_.user, selection.indices[row], &inputs[row * (inputs.size() / rows)],
                                   &targets[row * (targets.size() / rows)]),
                   "read");
    }
  }

 private:
  troupe_data callbacks_;
};

class CallbackListener final : public Listener {
 public:
  CallbackListener(troupe_listener callback, void* user) : callback_(callback), user_(user) {}

  void on_step(const StepEvent& event, Control& control) override {
    tell(TROUPE_STEP, {.step = event.step, .epoch = event.epoch, .train_loss = event.loss}, control);
  }
  void on_validation(const ValidationEvent& event, Control& control) override {
    tell(TROUPE_VALIDATION, event.evaluation, control);
  }
  void on_epoch(const EpochEvent& event, Control& control) override {
    tell(TROUPE_EPOCH, {.step = event.step, .epoch = event.epoch, .train_loss = event.train_loss}, control);
  }

 private:
  void tell(troupe_event_kind kind, const Evaluation& state, Control& control) const {
    std::vector<const char*> names;
    std::vector<double> scores;
    for (const auto& [name, value] : state.validation.values) {
      names.push_back(name.c_str());
      scores.push_back(value);
    }
    const troupe_event event = {kind,         state.step,   state.epoch,  state.train_loss,
                                names.size(), names.data(), scores.data()};
    if (const int result = callback_(user_, &event); result != 0)
      control.stop({StopReason::early_stopping, fmt::format("the host's listener returned {}", result)});
  }

  troupe_listener callback_;
  void* user_;
};

}  // namespace

Shape shape_of(const troupe_shape& shape) { return {std::begin(shape.sizes), std::ranges::find(shape.sizes, 0U)}; }

ModelFactory model_of(const troupe_model& model) {
  require(model.gradient != nullptr, "the model has no callback `gradient`");
  require(model.tensors != nullptr && model.tensor_count > 0, "the model has no tensors");
  require(model.predict == nullptr || model.outputs > 0, "the model has a callback `predict`, but 0 outputs");
  ModelSpec spec;
  for (const troupe_tensor& tensor : std::span(model.tensors, model.tensor_count)) {
    require(tensor.name != nullptr, "the model's tensor {} has no name", spec.tensors.size());
    spec.tensors.push_back({tensor.name, shape_of(tensor.shape)});
  }
  if (model.loss != nullptr) {
    const std::string& loss = spec.settings["loss"] = model.loss;
    require(loss == "cross_entropy" || loss == "logistic" || loss == "mse",
            "the model's `loss` must be null, cross_entropy, logistic or mse, not \"{}\"", loss);
    if (model.predict != nullptr && loss != "mse") spec.metrics = {accuracy()};
  }
  return [model, spec] { return std::make_unique<CallbackModel>(model, spec); };
}

Data data_of(const troupe_data& data) {
  require(data.read != nullptr, "the data has no callback `read`");
  return std::make_shared<CallbackData>(data);
}

std::shared_ptr<Listener> listener_of(troupe_listener listener, void* user) {
  require(listener != nullptr, "`listener` is null");
  return std::make_shared<CallbackListener>(listener, user);
}

}  // namespace troupe::c
