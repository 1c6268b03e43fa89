#include "tests/support/checks.hpp"
#include "troupe/graph.hpp"

namespace troupe::test {
namespace {

class EdgeList : public testing::Test {
 protected:
  Graph read(const std::string& text) { return Graph::read(scratch.write("edges.txt", text), true); }

  void expect_edges(const std::vector<Edge>& edges, std::initializer_list<const char*> texts) {
    for (const char* text : texts) {
      std::uint64_t found = 0;
      EXPECT_EQ(refusal([&] { found = read(text).walks({})->fingerprint(); }), "(it was accepted)") << text;
      EXPECT_EQ(found, Graph(edges, true).walks({})->fingerprint()) << text;
    }
  }

  Scratch scratch;
};

TEST_F(EdgeList, AnUnnamedColumnThatCountsTheRowsIsRefused) {
  for (const char* text :
       {"0,101,102\n1,102,103\n2,103,101", "\"1\" 101 102\n\"2\" 102 103", "n,u,v\n1,101,102\n2,102,103"})
    EXPECT_THAT(refusal([&] { read(text); }), HasSubstr("may be an index")) << text;
  expect_edges({{0, 1, 2}, {1, 2, 2}, {2, 0, 1}}, {"0 1 2\n1 2 2\n2 0 1"});
}

TEST_F(EdgeList, AHeaderSaysWhichColumnsAreNodes) {
  expect_edges(
      {{7, 8}, {7, 9}},
      {"id,source,target\n1,7,8\n2,7,9", "target,source\n8,7\n9,7", "sep=;\rfrom;to\r7;8\r7;9\r",
       ",user,item\n0,7,8\n1,7,9", "Unnamed: 0,u,v\n0,7,8\n1,7,9", ",0,1\n0,7,8\n1,7,9", "\tsrc\tdst\n0\t7\t8\n1\t7\t9",
       "id,node1,node2\n1,7,8\n2,7,9", "source,target,timestamp\n7,8,1700000000\n7,9,1700000001",
       "source;target;kind\n7;8;likes\n7;9;\"knows; well\"", "# id source target\n1 7 8\n2 7 9",
       "# FromNodeId\tToNodeId\n7\t8\n7\t9", "id,friend\n7,8\n7,9", "row,col,data\n7,8,1\n7,9,1"});
}

TEST_F(EdgeList, TheRowNamesOfRAreNoNodes) {
  expect_edges({{7, 8}, {7, 9}},
               {"\"from\" \"to\"\n\"4\" 7 8\n\"2\" 7 9", "from to\n1 7 8\n2 7 9",
                "\"\",\"V1\",\"V2\"\n\"1\",7,8\n\"2\",7,9", "from to\n\"1\" \"7\" \"8\"\n\"2\" \"7\" \"9\""});
}

TEST_F(EdgeList, WeightsAreFoundWhereverTheyAre) {
  expect_edges({{7, 8, 2}, {7, 9}},
               {"from to\n7 8 2\n7 9 1", "from to weight\n1 7 8 2\n2 7 9 1", "weight,to,from\n2,8,7\n1,9,7",
                "Source,Target,Type,Id,Label,Weight\n7,8,Directed,0,,2.0\n7,9,Directed,1,,1.0",
                "user,item,rating,time\n7,8,2,55\n7,9,1,56", "7 8 {'weight': 2}\n7 9 {}",
                "7,8,{'colour': '#fff', 'weight': np.float64(2.0)}\n7,9,{'size': 3}",
                "%%MatrixMarket matrix coordinate real general\n% made up\n9 9 3\n7 8 2\n7 9 1\n1 2 0"});
}

TEST_F(EdgeList, ASymmetricMatrixGoesBothWays) {
  expect_edges({{2, 1}, {1, 2}, {3, 3}}, {"%%MatrixMarket matrix coordinate pattern symmetric\n3 3 2\n2 1\n3 3"});
}

TEST_F(EdgeList, AMatrixCountsItsNodesFromOne) {
  const Data nodes = arrays({std::vector<float>{10, 20}, {1}}, {std::vector{0, 1}});
  const Graph graph = read("%%MatrixMarket matrix coordinate pattern general\n2 2 1\n1 2");
  EXPECT_THAT(to_vector(all_of(graph.neighbourhoods(nodes, {0}, {1, 1})).dense("input")), ElementsAre(10, 20, 20, 20));
}

TEST_F(EdgeList, EachFileOfAFolderHasItsOwnHeader) {
  (void)scratch.write("a", "source,target\n7,8");
  (void)scratch.write("b", "id,target,source\n1,9,7");
  EXPECT_EQ(Graph::read(scratch.path(), true).walks({})->fingerprint(),
            Graph({{7, 8}, {7, 9}}, true).walks({})->fingerprint());
}

TEST_F(EdgeList, WhatIsInDoubtIsRefused) {
  for (const auto& [text, cause] :
       {std::pair{"id,user,item\n1,7,8", "may number the edges"},
        {"from to\n4 7 8\n6 7 9", "one cell more than its header"},
        {"source,target,cost,length\n7,8,1,2", "may be the weight"},
        {"id,source,target\n1,7,8\nTotal,7,8", "totals"},
        {"id,source,target\n1,7,8\n7,9", "the row has 2 cells"},
        {"%%MatrixMarket matrix coordinate pattern general\n3 3 2\n1 2", "its size line says 2"},
        {"%%MatrixMarket matrix coordinate pattern general\n3 4 1\n1 2", "not square"},
        {"%%MatrixMarket matrix array real general\n1 1\n1", "coordinate"}}) {
    EXPECT_THAT(refusal([this, written = text] { (void)read(written); }), HasSubstr(cause)) << text;
  }
}

}  // namespace
}  // namespace troupe::test
