#include "tests/support/checks.hpp"
#include "tests/support/jobs.hpp"
#include "troupe/troupe.h"

namespace troupe::test {
namespace {

Data pictures(std::size_t count, const Shape& shape) {
  Random random(3);
  std::vector<int> classes(count);
  for (int& each : classes) each = static_cast<int>(random.below(2));
  return arrays({random_values(count * element_count(shape), random), shape}, {classes});
}

Weights trained(const ModelFactory& model, const Data& data) {
  const Result result = run({.model = model, .train = data, .steps = 1, .batch = 4, .optimizer = Sgd{}}, {1});
  EXPECT_TRUE(result.ok()) << result.stop.detail;
  return result.model;
}

ModelFactory chain(const LayerFactory& activation, std::size_t outputs = 2, double dropped = 0.1) {
  return sequential({3}, {linear(4), activation, dropout(dropped), linear(4), linear(outputs)}, cross_entropy());
}

class Doubling final : public Layer {
 public:
  LayerSpec build(const Shape& input) override { return {.output = input}; }
  void forward(const LayerPass& pass) override {
    std::ranges::transform(pass.input, pass.output.begin(), [](float value) { return 2 * value; });
  }
  void backward(const LayerPass& /*pass*/, const LayerGradients& gradients) override {
    std::ranges::transform(gradients.output, gradients.input.begin(), [](float value) { return 2 * value; });
  }
};

TEST(Description, RebuildsEveryLayerOfAGraphFromTheSavedFile) {
  const ModelFactory graph = network([](Network& net) {
    const auto input = net.input("input", {4, 9, 9});
    const auto left = net.add("left", conv2d({4, 3, 1, 1, false, 2}), input);
    const auto right = net.add("right", local_response_norm({3, 0.3, 0.6, 2}), input);
    auto value = net.concat({net.sum(left, input), net.add("tanh", tanh(), right)});
    net.output(net.add("aux", linear(2), net.add("flat", flatten(), left)),
               {.loss = cross_entropy(), .auxiliary = true});
    for (const LayerFactory& layer :
         {batch_norm({0.3, 0.1}), max_pool2d({2, 2, 0, true}), relu(), avg_pool2d({3, 1, 1}), adaptive_avg_pool2d(2),
          sigmoid(), flatten(), dropout(0.2), linear(2, false)})
      value = net.add(std::to_string(value.index), layer, value);
    net.output(value, {cross_entropy()});
  });
  const Scratch scratch;
  for (const auto& [model, shape] :
       {std::pair(graph, Shape{4, 9, 9}), {preset("resnet18", {3, 8, 8}, 2, cross_entropy()), {3, 8, 8}}}) {
    const Data data = pictures(4, shape);
    const Weights weights = trained(model, data);
    save_weights(weights, scratch / "m.safetensors");
    EXPECT_EQ(Predictor(load_weights(scratch / "m.safetensors")).outputs(all_of(data)),
              Predictor(model, weights.with_notes({})).outputs(all_of(data)));
  }
}

TEST(Description, RefusesAModelThatWouldComputeSomethingElse) {
  const Data data = pictures(4, {3});
  const Weights weights = trained(chain(relu()), data);
  const std::string cause = "model.layers[1].type is \"tanh\" in this job but \"relu\" in the saved model";
  EXPECT_EQ(refusal([&] { Predictor(chain(tanh()), weights); }), cause);
  EXPECT_EQ(refusal([&] { run({.model = chain(tanh()), .train = data, .steps = 1, .init = weights}); }), cause);
  EXPECT_EQ(refusal([&] { with_fresh_tensors(weights, chain(tanh(), 5), {"4.*"}); }), cause);
  Predictor predictor(trained(chain(tanh()), data));
  EXPECT_THAT(refusal([&] { predictor.swap_in(weights); }), HasSubstr("model.layers[1].type"));
}

TEST(Description, AllowsWhatChangesOnlyTrainingOrFreshLayers) {
  const Data data = pictures(4, {3});
  const Weights weights = trained(chain(relu()), data);
  EXPECT_EQ(Predictor(chain(relu(), 2, 0.5), weights).outputs(all_of(data)), Predictor(weights).outputs(all_of(data)));
  const ModelFactory other = frozen(chain(tanh(), 5), {"0.*"});
  const Result result =
      run({.model = other, .train = data, .steps = 1, .init = with_fresh_tensors(weights, other, {"3.*", "4.*"})});
  EXPECT_EQ(Predictor(result.model).outputs(all_of(data)).size(), 4 * 5);
  EXPECT_EQ(to_vector(result.model["0.weight"]), to_vector(weights["0.weight"]));
}

TEST(Description, TellsChannelsFirstFromChannelsLast) {
  const auto model = [](const Shape& input) { return sequential(input, {flatten(), linear(2)}, cross_entropy()); };
  const Weights weights = trained(model({3, 2, 2}), pictures(4, {3, 2, 2}));
  EXPECT_THAT(refusal([&] { Predictor(model({2, 2, 3}), weights); }), HasSubstr("input is [2,2,3] in this job"));
  EXPECT_EQ(Predictor(model({12}), weights).answers(all_of(pictures(4, {12}))).size(), 4);
}

TEST(Description, SaysWhenOnlyTheHostHasTheModel) {
  const ModelFactory model = chain([] { return std::make_unique<Doubling>(); });
  const Weights weights = trained(model, pictures(4, {3}));
  EXPECT_THAT(refusal([&] { const Predictor alone(weights); }), HasSubstr("\"1\" is a host's own"));
  EXPECT_EQ(Predictor(model, weights).answers(all_of(pictures(4, {3}))).size(), 4);
  EXPECT_THAT(refusal([&] { const Predictor alone(weights.with_notes({})); }), HasSubstr("describe no built-in model"));
}

TEST(Description, ADamagedOneIsRefusedOrStillServes) {
  const Weights weights = trained(chain(relu()), pictures(4, {3}));
  const std::string whole = weights.notes().at("model");
  const auto with = [&](const std::string& note) {
    return refusal([&] { const Predictor alone(weights.with_notes({{"model", note}})); });
  };
  EXPECT_THAT(with("{\"version\":2}"), HasSubstr("has version 2, and this Troupe reads version 1"));
  EXPECT_THAT(with(std::string(100000, '[')), HasSubstr("nested too deeply"));
  // Any exception but an InputError fails the test.
  std::size_t refused = 0;
  for (std::size_t at = 0; at < whole.size(); ++at)
    refused += with(std::string(whole).replace(at, 1, "9")).starts_with("(") ? 0 : 1;
  EXPECT_GT(refused, whole.size() / 2);
}

TEST(Description, ServesFromCWithNoJob) {
  const Scratch scratch;
  const Data data = pictures(4, {3});
  const Weights saved = trained(chain(relu()), data);
  save_weights(saved, scratch / "m.safetensors");
  troupe_weights* weights = nullptr;
  troupe_predictor* predictor = nullptr;
  ASSERT_EQ(troupe_weights_load((scratch / "m.safetensors").c_str(), &weights), TROUPE_OK);
  ASSERT_EQ(troupe_predictor_create(nullptr, weights, nullptr, &predictor), TROUPE_OK) << troupe_last_error();
  std::vector<float> outputs(8);
  Batch batch = all_of(data);
  EXPECT_EQ(troupe_predict(predictor, batch.dense("input").data(), 4, outputs.data(), 8), TROUPE_OK);
  EXPECT_EQ(outputs, Predictor(chain(relu()), saved).outputs(batch));
  troupe_predictor_free(predictor);
  troupe_weights_free(weights);
}

TEST(Description, APredictorReadsFilesAsTrainingDid) {
  const Scratch scratch;
  const Data pets = read_csv(scratch.write("pets.csv", "kilos,kind\n3,Cat\n4,Cat\n20,Dog\n30,Dog\n")).samples;
  const Predictor predictor(run({.model = sequential({1}, {linear(2)}, cross_entropy()),
                                 .train = pets,
                                 .steps = 50,
                                 .optimizer = Sgd{.lr = 1}})
                                .model);
  EXPECT_THAT(predictor.answers(all_of(predictor.read(scratch.write("new.csv", "kilos\n40\n35\n2\n")))),
              ElementsAre("Dog", "Dog", "Cat"));
}

TEST(Description, WeightsAreNotSavedUnderAnotherFormatsName) {
  const Scratch scratch;
  EXPECT_THAT(refusal([&] { save_weights({{{"w"}}, {1}}, scratch / "m.onnx"); }), HasSubstr("safetensors"));
  Job job = counting_job();
  job.model_file = scratch / "m.pt";
  EXPECT_THAT(refusal([&] { describe(job); }), HasSubstr("safetensors"));
}

TEST(Answers, StayTextInASpreadsheet) {
  for (const char* same : {"cat", "<=50K", "-1", "+1", "-", "-0.5 -2e-05 3", "a=b", "Smith, J", "-inf"})
    EXPECT_EQ(without_formulas(same), same);
  for (const std::string formula : {"=1+1", "@SUM(A1)", "+A1", "-2+3", "-cmd|' /C calc'!A0"})
    EXPECT_EQ(without_formulas(formula), "'" + formula);
  EXPECT_EQ(without_formulas("a,=1+1; \"=2\""), "a,'=1+1; \"'=2\"");
}

}  // namespace
}  // namespace troupe::test
