// Plays game.hpp from the latest weights, while another thread learns from its moves.

#include "game.hpp"

#include <iostream>
#include <tuple>

int main() {
  using namespace std::chrono_literals;
  const std::shared_ptr<troupe::Stream> moves =
      troupe::stream(troupe::move_schema(Game::policies()), {.capacity = 4096});
  troupe::Runtime runtime({.trainers = 1});
  const troupe::Run run = runtime.start(Game::job(moves));
  troupe::Follower follower = run.follow();
  while (follower.latest().empty() && !run.wait_for(1ms)) {
  }

  Game game;
  int recent_meals = 0;
  while (follower.latest().step() < 300 && !run.wait_for(0s)) {
    const int earlier = game.meals();
    for (int tick = 0; tick < 5000; ++tick) {
      game.tick(follower.latest());
      // If training has fallen behind, the moves are dropped, and the game goes on.
      if (const troupe::Batch* trajectory = game.trajectory()) std::ignore = moves->push(*trajectory);
    }
    recent_meals = game.meals() - earlier;
    std::cout << "step " << follower.latest().step() << ": " << recent_meals << " meals in 5000 ticks\n";
  }
  moves->close();
  return run.wait().ok() && recent_meals > 100 ? 0 : 1;
}
