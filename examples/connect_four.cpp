// Learns Connect Four by self-play, with a mask for the columns that are full. Usage: connect_four [SEED]

#include <array>
#include <iostream>
#include <troupe/troupe.hpp>

namespace {

constexpr int columns = 7;
constexpr int rows = 6;
constexpr std::size_t cells = std::size_t{columns} * rows;

class Board {
 public:
  /// The mover's discs, and then the other side's.
  [[nodiscard]] std::array<float, 2 * cells> seen_by(int side) const {
    std::array<float, 2 * cells> seen{};
    for (std::size_t cell = 0; cell < cells; ++cell) {
      if (discs_.at(cell) != 0) seen.at(cell + (discs_.at(cell) == side ? 0 : cells)) = 1;
    }
    return seen;
  }

  [[nodiscard]] std::array<bool, columns> open_columns() const {
    std::array<bool, columns> open{};
    for (int column = 0; column < columns; ++column) open.at(column) = at(column, rows - 1) == 0;
    return open;
  }

  /// Returns whether that makes four in a line.
  bool drop(int column, int side) {
    if (!open_columns().at(column)) throw troupe::Error("a disc was dropped into a full column");
    int row = 0;
    while (at(column, row) != 0) ++row;
    discs_.at((row * columns) + column) = side;
    for (const auto& [right, up] : {std::pair{1, 0}, {0, 1}, {1, 1}, {1, -1}}) {
      int line = 1;
      for (const int way : {1, -1}) {
        for (int i = way; at(column + (i * right), row + (i * up)) == side; i += way) ++line;
      }
      if (line >= 4) return true;
    }
    return false;
  }

 private:
  [[nodiscard]] int at(int column, int row) const {
    return column >= 0 && column < columns && row >= 0 && row < rows ? discs_.at((row * columns) + column) : 0;
  }

  /// 1 and 2 for the sides.
  std::array<int, cells> discs_{};
};

void play(troupe::Episode& episode) {
  troupe::Agent* mover = &episode.add_agent("policy");
  troupe::Agent* waiter = &episode.add_opponent("policy");
  if (episode.random().below(2) == 0) std::swap(mover, waiter);
  Board board;
  for (std::size_t turn = 0; turn < cells; ++turn, std::swap(mover, waiter)) {
    const int side = turn % 2 == 0 ? 1 : 2;
    const troupe::Action action = mover->choose(board.seen_by(side), board.open_columns());
    if (!board.drop(static_cast<int>(action.choices[0]), side)) continue;
    mover->reward(1);
    waiter->reward(-1);
    return;
  }
}

}  // namespace

int main(int count, char** arguments) {
  const troupe::Policy policy{.inputs = 2 * cells, .actions = troupe::discrete(columns)};
  // Only the last move of a game is paid, so it takes many games to tell good moves from luck.
  const troupe::Job job{
      .model = troupe::ppo({.policies = {policy}, .play = play, .rollout = 8192, .passes = 3, .entropy = 0.03}),
      .validation = troupe::episodes(1000),  // against random play
      .test = troupe::episodes(2000),
      .steps = 120,
      .batch = 512,
      .seed = count > 1 ? std::strtoull(arguments[1], nullptr, 10) : 0,
      .listeners = {troupe::early_stopping({.metric = "return"})}};
  troupe::Runtime runtime;
  const troupe::Result result = runtime.start(job).wait();
  for (const troupe::Evaluation& evaluation : result.evaluations) {
    std::cout << "step " << evaluation.step << ": rating " << evaluation["train_rating"] << ", share of wins "
              << evaluation["wins"] << '\n';
  }
  const double wins = result.test ? (*result.test)["wins"] : 0;
  std::cout << result.stop.detail << "; the best policy wins " << 100 * wins
            << "% of other games against random play\n";
  return wins >= 0.95 ? 0 : 1;
}
