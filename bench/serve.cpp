// Times a Predictor's calls on one thread, from the first on. Usage: bench_serve MODEL.onnx INPUTS CALLS
// INPUTS is an .npy file, or a folder of them, with one batch.

#include <algorithm>
#include <iostream>
#include <numeric>
#include <troupe/troupe.hpp>

int main(int count, char** arguments) {
  if (count != 4) return 2;
  const troupe::Data data = troupe::read_npy(arguments[2]);
  troupe::Batch batch(data->schema(), data->size());
  std::vector<std::uint64_t> indices(batch.size());
  std::iota(indices.begin(), indices.end(), 0);
  data->read({.indices = indices}, batch);
  const troupe::Weights weights = troupe::load_onnx(arguments[1], batch.schema());
  std::vector<float> outputs = troupe::Predictor(weights).outputs(batch);

  const troupe::Predictor predictor(weights);
  std::vector<double> times(std::max(std::stoul(arguments[3]), 1UL));
  for (double& taken : times) {
    const auto began = std::chrono::steady_clock::now();
    predictor.outputs(batch, outputs);
    taken = std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - began).count();
  }
  const double first = times[0];
  std::ranges::sort(times);
  std::cout << R"({"first": )" << first << R"(, "median": )" << times[times.size() / 2] << R"(, "p99": )"
            << times[times.size() * 99 / 100] << "}\n";
}
