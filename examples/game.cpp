// Plays game.hpp from the latest weights, while another thread learns from its moves.

#include "game.hpp"

#include <iostream>

int main() {
  using namespace std::chrono_literals;
  const std::shared_ptr<troupe::Stream> moves = Game::stream();
  troupe::Runtime runtime({.trainers = 1});
  const troupe::Run run = runtime.start(Game::job(moves));
  troupe::Follower follower = run.follow();
  while (follower.latest().empty() && !run.wait_for(1ms)) {
  }

  Game game;
  int recent_meals = 0;
  while (follower.latest().step() < 30 && !run.wait_for(0s)) {
    const int earlier = game.meals();
    for (int tick = 0; tick < 5000; ++tick) {
      game.tick(follower.latest());
      game.hand_over_moves(*moves);
    }
    recent_meals = game.meals() - earlier;
    std::cout << "step " << follower.latest().step() << ": " << recent_meals << " meals in 5000 ticks\n";
  }
  moves->close();
  return run.wait().ok() && recent_meals > 100 ? 0 : 1;
}
