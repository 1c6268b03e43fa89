#include "core/tile_pool.hpp"

#include <latch>
#include <thread>

#include "tests/support/checks.hpp"

namespace troupe::test {
namespace {

/// Runs `owner` on one thread of a pool, while two others help.
void in_a_pool(const std::function<void()>& owner) {
  TilePool pool(3, [] {});
  std::vector<std::jthread> helpers;
  for (const std::size_t index : {1, 2}) {
    helpers.emplace_back([&pool, index](const std::stop_token& stop) {
      for (pool.enter(index); !stop.stop_requested();) pool.help() ? void() : std::this_thread::yield();
    });
  }
  std::jthread([&] {
    pool.enter(0);
    owner();
  }).join();
}

TEST(TilePool, RunsEachTileOnceAlsoInsideAnother) {
  in_a_pool([] {
    for (std::size_t tiles = 0; tiles < 300; ++tiles) {
      std::vector<int> runs(3 * tiles);
      for_each_tile(
          tiles, [&](std::size_t outer) { for_each_tile(3, [&](std::size_t inner) { ++runs[(3 * outer) + inner]; }); });
      ASSERT_THAT(runs, testing::Each(1));
    }
  });
}

TEST(TilePool, RunsTilesAtOnceAndHandsTheirExceptionToTheOwner) {
  in_a_pool([] {
    std::latch all_running(3);
    const auto tile = [&](std::size_t index) {
      all_running.arrive_and_wait();
      if (index == 2) throw InputError("a helper's");
    };
    EXPECT_EQ(refusal([&] { for_each_tile(3, tile); }), "a helper's");
    EXPECT_EQ(refusal([] { for_each_tile(3, [](std::size_t) {}); }), "(it was accepted)");
  });
}

}  // namespace
}  // namespace troupe::test
