// An encoder-decoder with attention learns to put meanings into words. It is trained several times, the best restart is
// kept by how many new sentences it gets exactly right, and it decodes with a beam.

#include <algorithm>
#include <cmath>
#include <iostream>
#include <troupe/troupe.hpp>

namespace {

using Tokens = std::vector<std::int64_t>;

constexpr std::size_t longest = 10;
constexpr std::int64_t padding = 0;
constexpr std::int64_t start = 1;
constexpr std::int64_t full_stop = 2;

const std::vector<std::string>& words() {
  static const std::vector<std::string> all = {"",      "",      ".",    "the",   "is",    "are",    "by",     "cat",
                                               "cats",  "dog",   "dogs", "bird",  "birds", "fox",    "foxes",  "mouse",
                                               "mice",  "see",   "sees", "seen",  "chase", "chases", "chased", "hear",
                                               "hears", "heard", "old",  "small", "quick"};
  return all;
}

/// Who does what to whom, of what kind the second is, and whether it is said in the passive.
Tokens any_meaning(troupe::Random& random) {
  const auto below = [&](std::uint64_t bound) { return static_cast<std::int64_t>(random.below(bound)); };
  return {below(10), below(3), below(10), below(4), below(2)};
}

Tokens sentence_for(const Tokens& meaning) {
  const Tokens agent = {3, 7 + meaning[0]};
  Tokens patient = {3, 7 + meaning[2]};
  if (meaning[3] > 0) patient.insert(patient.begin() + 1, 25 + meaning[3]);
  const std::int64_t verb = 17 + (3 * meaning[1]);
  const std::vector<Tokens> active = {agent, {verb + 1 - (meaning[0] % 2)}, patient, {full_stop}};
  const std::vector<Tokens> passive = {patient, {4 + (meaning[2] % 2), verb + 2, 6}, agent, {full_stop}};
  Tokens sentence;
  for (const Tokens& part : meaning[4] == 0 ? active : passive)
    sentence.insert(sentence.end(), part.begin(), part.end());
  return sentence;
}

/// The decoder sees the words so far, and each position's target is the next one.
troupe::Data samples(int count, troupe::Random random) {
  Tokens meanings;
  Tokens so_far;
  Tokens targets;
  for (int i = 0; i < count; ++i) {
    const Tokens meaning = any_meaning(random);
    const Tokens sentence = sentence_for(meaning);
    meanings.insert(meanings.end(), meaning.begin(), meaning.end());
    so_far.push_back(start);
    so_far.insert(so_far.end(), sentence.begin(), sentence.end() - 1);
    targets.insert(targets.end(), sentence.begin(), sentence.end());
    so_far.resize(so_far.size() + longest - sentence.size(), padding);
    targets.resize(so_far.size(), troupe::CrossEntropyOptions().ignore_label);
  }
  return troupe::arrays(
      {{"meaning", {meanings, {5}}}, {"so_far", {so_far, {longest}}}, {"target", {targets, {longest}}}});
}

void encoder_and_decoder(troupe::Network& net) {
  constexpr std::size_t width = 32;
  auto memory = net.add("meanings", troupe::embedding({10, width}), net.input("meaning", {5}));
  memory = net.add("encoder", troupe::gru({.width = width / 2, .bidirectional = true}),
                   net.add("roles", troupe::position_embedding(), memory));
  auto state = net.add("words", troupe::embedding({words().size(), width, padding}), net.input("so_far", {longest}));
  state = net.add("decoder", troupe::gru({width}), state);
  state = net.sum(state, net.add("attention", troupe::attention({.heads = 4}), state, {memory}));
  state = net.add("gelu", troupe::gelu(),
                  net.add("hidden", troupe::linear(2 * width), net.add("norm", troupe::layer_norm(), state)));
  net.output(net.add("next", troupe::linear(words().size()), state), {troupe::cross_entropy()});
}

struct Hypothesis {
  Tokens tokens;
  double log_probability = 0;
};

/// Keeps the likeliest few beginnings, and extends them all in one batch.
Tokens decode(const troupe::Predictor& predictor, const Tokens& meaning, std::size_t beam_width = 3) {
  std::vector<Hypothesis> beam = {{{start}}};
  while (beam[0].tokens.back() != full_stop && beam[0].tokens.size() <= longest) {
    troupe::Batch batch(predictor.columns(), beam.size());
    for (std::size_t i = 0; i < beam.size(); ++i) {
      std::ranges::copy(meaning, &batch.integers("meaning")[i * meaning.size()]);
      std::ranges::copy(beam[i].tokens, &batch.integers("so_far")[i * longest]);
    }
    const std::vector<float> outputs = predictor.outputs(batch);
    std::vector<Hypothesis> longer;
    for (std::size_t i = 0; i < beam.size(); ++i) {
      if (beam[i].tokens.back() == full_stop) {
        longer.push_back(beam[i]);
        continue;
      }
      const std::span scores =
          std::span(outputs).subspan(((i * longest) + beam[i].tokens.size() - 1) * words().size(), words().size());
      double total = 0;
      for (const double score : scores) total += std::exp(score);
      for (std::size_t word = full_stop; word < scores.size(); ++word) {
        longer.push_back({beam[i].tokens, beam[i].log_probability + scores[word] - std::log(total)});
        longer.back().tokens.push_back(static_cast<std::int64_t>(word));
      }
    }
    std::ranges::stable_sort(longer, std::greater(), &Hypothesis::log_probability);
    longer.resize(std::min(longer.size(), beam_width));
    beam = std::move(longer);
  }
  return {beam[0].tokens.begin() + 1, beam[0].tokens.end()};
}

int exact_sentences(const troupe::Predictor& predictor, troupe::Random random) {
  int right = 0;
  for (int i = 0; i < 100; ++i) {
    const Tokens meaning = any_meaning(random);
    right += decode(predictor, meaning) == sentence_for(meaning) ? 1 : 0;
  }
  return right;
}

}  // namespace

int main() {
  troupe::Runtime runtime;
  troupe::Job job{.model = troupe::network(encoder_and_decoder),
                  .train = samples(1000, troupe::Random(1)),
                  .steps = 500,
                  .batch = 32,
                  .optimizer = troupe::Adam{.lr = 0.01},
                  .schedule = troupe::Cosine{}};
  troupe::Weights best;
  int best_score = -1;
  for (job.seed = 0; job.seed < 3; ++job.seed) {
    const troupe::Result result = runtime.start(job).wait();
    if (!result.ok()) {
      std::cerr << result.stop.detail << '\n';
      return 1;
    }
    const int score = exact_sentences(troupe::Predictor(result.model), troupe::Random(2));
    std::cout << "restart " << job.seed << " gets " << score << " of 100 right\n";
    if (score > best_score) best = result.model;
    best_score = std::max(best_score, score);
  }
  const troupe::Predictor predictor(best);
  std::cout << "the best gets " << exact_sentences(predictor, troupe::Random(3)) << " of 100 others right\n";
  for (const std::int64_t word : decode(predictor, {0, 1, 9, 2, 1}))
    std::cout << words()[static_cast<std::size_t>(word)] << ' ';
  std::cout << '\n';
}
