#include "comm/membership.hpp"

#include <gtest/gtest.h>

namespace troupe::test {
namespace {

TEST(Membership, ARosterFromBeforeANodeCameBackGivesNobodyTheState) {
  constexpr NodeId returner = 7;
  constexpr NodeId newcomer = 8;
  Membership members(0);
  members.add(coordinator_node, {});
  members.add(returner, {});
  members.confirm(returner, members.regroup().generation);
  members.add(newcomer, {});
  const Roster outdated = members.regroup();
  ASSERT_EQ(outdated.peers.at(2).donor, returner);

  members.remove(returner);
  members.confirm(newcomer, outdated.generation);
  members.add(returner, {});
  members.confirm(returner, outdated.generation);

  const Roster next = members.regroup();
  EXPECT_EQ(next.peers.at(1).donor, coordinator_node);
  EXPECT_EQ(next.peers.at(2).donor, coordinator_node);
}

}  // namespace
}  // namespace troupe::test
