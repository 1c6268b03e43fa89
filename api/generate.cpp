#include <algorithm>
#include <cmath>

#include "core/check.hpp"
#include "core/labels.hpp"
#include "storage/text/characters.hpp"
#include "troupe/predictor.hpp"

namespace troupe {
namespace {

std::size_t draw_class(std::span<const float> scores, double temperature, Random& random) {
  require(std::ranges::none_of(scores, [](float score) { return std::isnan(score); }),
          "generate: the model's outputs are NaN");
  // The highest score after Gumbel's noise is a draw from the softmax.
  std::vector<double> noisy;
  for (const float score : scores)
    noisy.push_back(score - (temperature * std::log(-std::log(random.uniform() + 0x1p-25))));
  return static_cast<std::size_t>(std::ranges::max_element(noisy) - noisy.begin());
}

}  // namespace

std::string generate(const Weights& weights, std::string_view prompt, const GenerateOptions& options) {
  require(options.temperature >= 0 && std::isfinite(options.temperature),
          "generate: the temperature must be at least 0");
  const std::vector<std::string> alphabet = Labels(weights.notes()).classes;
  const Predictor predictor(weights);
  Batch batch(predictor.columns(), 1);
  const Column* input = batch.find("input");
  require(!alphabet.empty() && input != nullptr && input->type == ColumnType::integer,
          "generate: the model was not trained on text");
  std::vector<std::uint32_t> tokens;
  try {
    tokens = number_characters(composed(std::string(prompt)), alphabet);
  } catch (const InputError& error) {
    reject("generate: the prompt, {}", error.what());
  }
  // Without a prompt, it begins as after the end of a line.
  if (tokens.empty())
    tokens.push_back(static_cast<std::uint32_t>(std::ranges::find(alphabet, "\n") - alphabet.begin()) %
                     static_cast<std::uint32_t>(alphabet.size()));

  const std::span<std::int64_t> window = batch.integers("input");
  std::vector<float> outputs = predictor.outputs(batch);
  const std::size_t classes = outputs.size() / window.size();
  require(classes >= alphabet.size(), "generate: the model does not score each position's next character");
  Random random(options.seed);
  std::string text;
  for (std::size_t i = 0; i < options.length; ++i) {
    // What lies after the last token has no effect on a model that predicts the next one.
    const std::size_t count = std::min(tokens.size(), window.size());
    std::ranges::copy(std::span(tokens).last(count), window.begin());
    predictor.outputs(batch, outputs);
    const std::size_t next =
        draw_class(std::span(outputs).subspan((count - 1) * classes, alphabet.size()), options.temperature, random);
    tokens.push_back(static_cast<std::uint32_t>(next));
    text += alphabet[next];
  }
  return text;
}

}  // namespace troupe
