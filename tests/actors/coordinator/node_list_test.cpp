#include "actors/coordinator/node_list.hpp"

#include <gtest/gtest.h>

namespace troupe::test {
namespace {

TEST(NodeList, ARosterFromBeforeANodeCameBackGivesNobodyTheState) {
  constexpr NodeId leader = 6;
  constexpr NodeId returner = 7;
  constexpr NodeId newcomer = 8;
  NodeList members(leader, 0);
  members.add(leader, {});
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
  EXPECT_EQ(next.peers.at(1).donor, leader);
  EXPECT_EQ(next.peers.at(2).donor, leader);
}

}  // namespace
}  // namespace troupe::test
