// The four sparse models through the API, on the folder that make_data.py writes.

#include <iostream>
#include <numeric>
#include <troupe/troupe.hpp>

namespace {

using Path = std::filesystem::path;

troupe::Job linear_job(const Path& folder) {
  const troupe::Data train = troupe::read_libsvm(folder / "clicks-train.svm");
  return {.model = troupe::sparse_linear(train->schema(), troupe::logistic()),
          .train = train,
          .validation = troupe::read_libsvm(folder / "clicks-validation.svm"),
          .epochs = 5,
          .optimizer = troupe::AdaGrad{.lr = 0.1},
          .topology = troupe::ParameterServer{}};
}

troupe::Job click_job(const Path& folder) {
  constexpr auto keys = troupe::ColumnType::keys;
  const troupe::SlotOptions slots{.slots = {{"click"}, {"price"}, {"user", keys}, {"ad", keys}, {"word", keys}},
                                  .label = "click"};
  const troupe::Data train = troupe::read_slot_values(folder / "clicks-train.txt.gz", slots);
  return {.model = troupe::click_model(train->schema()),
          .train = train,
          .validation = troupe::read_slot_values(folder / "clicks-validation.txt.gz", slots),
          .epochs = 3,
          .tables = {{"embedding", {.optimizer = troupe::AdaGrad{.lr = 0.05}, .admit_after = 2}}},
          .topology = troupe::ParameterServer{}};
}

troupe::Job deepwalk_job(const troupe::Graph& graph) {
  return {.model = troupe::deepwalk({.width = 32}),
          .train = graph.walks({}),
          .epochs = 1,
          .batch = 32,
          .optimizer = troupe::AdaGrad{.lr = 0.05},
          .topology = troupe::ParameterServer{}};
}

troupe::Job graph_sage_job(const troupe::Graph& graph, const Path& folder) {
  const troupe::Data nodes = troupe::read_libsvm(folder / "nodes.svm", {.features = 40});
  const auto two_hundred_from = [&](std::uint64_t first) {
    std::vector<std::uint64_t> chosen(200);
    std::iota(chosen.begin(), chosen.end(), first);
    return graph.neighbourhoods(nodes, chosen, {});
  };
  const troupe::Data train = two_hundred_from(0);
  return {.model = troupe::graph_sage(train->schema()[0].shape, {.classes = 4}),
          .train = train,
          .validation = two_hundred_from(200),
          .epochs = 20,
          .optimizer = troupe::Adam{.lr = 0.01},
          .topology = troupe::ParameterServer{}};
}

}  // namespace

int main(int count, char** arguments) {
  const Path folder = count > 1 ? arguments[1] : "examples/data";
  troupe::Runtime runtime;
  const auto train = [&](const troupe::Job& job) {
    troupe::Result result = runtime.start(job).wait();
    if (!result.ok()) throw troupe::Error(result.stop.detail);
    return result;
  };
  try {
    const troupe::Graph graph = troupe::Graph::read(folder / "edges.txt");
    std::cout << "sparse_linear auc " << train(linear_job(folder)).validation.value()["auc"] << '\n';
    std::cout << "click auc " << train(click_job(folder)).validation.value()["auc"] << '\n';
    std::cout << "deepwalk rows " << train(deepwalk_job(graph)).model.tables()->size("embedding") << '\n';
    std::cout << "graph_sage accuracy " << train(graph_sage_job(graph, folder)).validation.value()["accuracy"] << '\n';
  } catch (const troupe::Error& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
