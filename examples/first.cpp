#include <iostream>
#include <troupe/troupe.hpp>

// Points in a square; the class says whether a point lies inside a circle.
static troupe::Data circle_data(int count, troupe::Random random) {
  std::vector<float> points;
  std::vector<int> classes;
  for (int i = 0; i < count; ++i) {
    const float x = points.emplace_back(random.uniform(-1, 1));
    const float y = points.emplace_back(random.uniform(-1, 1));
    classes.push_back((x * x) + (y * y) < 0.6F ? 1 : 0);
  }
  return troupe::arrays({points, {2}}, {classes});
}

int main() {
  troupe::Runtime runtime;  // this process's threads, or its place in a cluster under `troupe launch`
  const troupe::Run run = runtime.start({
      .model =
          troupe::sequential({2}, {troupe::linear(32), troupe::relu(), troupe::linear(2)}, troupe::cross_entropy()),
      .train = circle_data(8000, troupe::Random(1)),
      .validation = circle_data(1000, troupe::Random(2)),
      .epochs = 100,
      .optimizer = troupe::Adam{.lr = 0.01},
      .topology = troupe::Sync{},
      .listeners = {troupe::early_stopping({.patience = 3})},
  });
  const troupe::Result result = run.wait();
  std::cout << result.stop.detail << '\n';
  if (!result.ok() || !result.validation) return 1;
  std::cout << "accuracy " << (*result.validation)["accuracy"] << '\n';
}
