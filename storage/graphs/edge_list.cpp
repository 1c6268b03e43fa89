#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <set>

#include "core/characters.hpp"
#include "core/check.hpp"
#include "storage/graphs/adjacency.hpp"
#include "storage/graphs/edge_columns.hpp"
#include "storage/text/lines.hpp"

namespace troupe {
namespace {

using Cells = std::array<std::string_view, 3>;
constexpr auto npos = std::string_view::npos;

void refuse_spreadsheet_errors(std::string_view line) {
  if (line.find('#') == npos) return;
  for (const char* error : {"#N/A", "#DIV/0!", "#NAME?", "#NUM!", "#REF!", "#VALUE!"})
    require(line.find(error) == npos, "a cell holds a spreadsheet's error");
}

/// Two nodes and a weight, as far as the line has them.
Cells cells_in_order(std::string_view line) {
  line = line.substr(0, line.find_first_of("#%"));
  const char separator = line.find(';') == npos ? ',' : ';';
  line = line.substr(0, line.find_last_not_of(separator) + 1);
  require(!line.starts_with(separator) && line.find(std::string(2, separator)) == npos, "a cell is empty");
  Words words(line, separator);
  Cells cells;
  for (std::string_view& cell : cells) {
    cell = words.next();
    if (cell.size() > 2 && cell.starts_with('"') && cell.ends_with('"')) cell = cell.substr(1, cell.size() - 2);
  }
  if (const std::string_view extra = words.next(); !extra.empty()) {
    reject("expected two nodes and at most a weight, but found also {}; a header can name source, target and weight",
           quoted_word(extra));
  }
  return cells;
}

/// Networkx ends a line with the edge's attributes, as in {'weight': np.float64(2.5), 'colour': 'red'}.
Cells cells_with_attributes(std::string_view line) {
  const std::size_t brace = line.find('{');
  require(line.find('}', brace) != npos, "the edge's attributes have no closing brace");
  Cells cells = cells_in_order(line.substr(0, line.substr(0, brace).find_last_not_of(" \t\"") + 1));
  require(cells[2].empty(), "expected two nodes before the edge's attributes");
  const std::size_t name = std::min(line.find("'weight':", brace), line.find("\"weight\":", brace));
  if (name == npos) return cells;
  std::string_view value = line.substr(line.find(':', name) + 1);
  value = value.substr(0, value.find_first_of(",})"));
  cells[2] = Words(value.substr(value.find('(') + 1)).next();
  require(!cells[2].empty(), "the edge's weight is empty");
  return cells;
}

/// NumPy and pandas write whole numbers as 1.2e+01 or 12.0. One with too few digits may have been rounded.
std::uint64_t parse_node(std::string_view cell, std::string_view what) {
  if (cell.find_first_of(".eE") == std::string_view::npos) return parse_key(cell, what);
  double number = -1;
  const char* end = std::to_address(cell.end());
  const bool is_number = std::from_chars(std::to_address(cell.begin()), end, number).ptr == end;
  const auto written = std::ranges::count_if(cell.substr(0, cell.find_first_of("eE")),
                                             [](char letter) { return letter >= '0' && letter <= '9'; });
  const bool is_exact = number >= 0 && number == std::floor(number) && number < std::pow(10.0, std::min(written, 15L));
  return is_number && is_exact ? static_cast<std::uint64_t>(number) : parse_key(cell, what);
}

Edge edge_of(const Cells& cells) {
  return {parse_node(cells[0], "a node"), parse_node(cells[1], "a second node"),
          cells[2].empty() ? 1 : parse_number(cells[2], "a weight")};
}

void append(const Edge& edge, std::vector<Edge>& edges) {
  require(edge.weight > 0, "a weight must be above 0, not {}", edge.weight);
  edges.push_back(edge);
}

bool is_total(std::string_view cell) {
  return std::ranges::count(std::array<std::string_view, 5>{"Total", "total", "TOTAL", "Grand Total", "Sum"}, cell) > 0;
}

bool is_comment(std::string_view line) { return Words(line).next().find_first_of("#%") == 0; }

/// The entries of a sparse matrix, whose nodes count from 1.
class MatrixMarket {
 public:
  static bool begins(std::string_view line) {
    return line.starts_with("%%MatrixMarket") || line.starts_with("%MatrixMarket");
  }

  MatrixMarket(const Line& banner, bool directed) : file_(banner.file) {
    const std::string kind = lower_case(banner.text);
    require(kind.find("coordinate") != npos && kind.find("complex") == npos && kind.find("skew") == npos,
            "a MatrixMarket graph must be in coordinate form, with weights above 0");
    mirrors_ = directed && kind.find("symmetric") != npos;
  }

  void read(std::string_view line, std::vector<Edge>& edges) {
    if (is_comment(line)) return;
    const Cells cells = cells_in_order(line);
    if (!size_) {
      size_ = parse_key(cells[0], "the count of rows");
      require(parse_key(cells[1], "the count of columns") == *size_,
              "the matrix is not square, so its rows and columns are not the same nodes");
      promised_ = parse_key(cells[2], "the count of entries");
      return;
    }
    const Edge edge = edge_of(cells);
    require(edge.from - 1 < *size_ && edge.to - 1 < *size_, "the matrix has only the nodes from 1 to {}", *size_);
    ++entries_;
    if (edge.weight == 0) return;
    append(edge, edges);
    if (mirrors_ && edge.from != edge.to) edges.push_back({edge.to, edge.from, edge.weight});
  }

  void finish() const {
    require(entries_ == promised_, "{}: it has {} entries, but its size line says {}", file_, entries_, promised_);
  }

 private:
  std::string file_;
  /// A symmetric matrix lists only one of each pair.
  bool mirrors_ = false;
  std::optional<std::uint64_t> size_;
  std::uint64_t promised_ = 0;
  std::uint64_t entries_ = 0;
};

/// Under two names, three numbers are R's row name and two nodes, or else two nodes and a weight. The rows tell which.
class UnnamedColumn {
 public:
  void add(const Cells& cells) {
    const bool is_whole = !cells[2].empty() && cells[2].find_first_not_of("0123456789") == npos;
    has_weights_ |= !is_whole;
    rows_.emplace_back(edge_of(cells), is_whole ? parse_key(cells[2], "a node or a weight") : 0);
  }

  void move_to(std::vector<Edge>& edges, const std::filesystem::path& path) {
    std::vector<std::uint64_t> firsts;
    bool counts_rows = true;
    for (const auto& [edge, third] : rows_) {
      firsts.push_back(edge.from);
      counts_rows &= edge.from == firsts.size();
    }
    std::ranges::sort(firsts);
    has_weights_ |= std::ranges::adjacent_find(firsts) != firsts.end();
    require(has_weights_ || counts_rows,
            "{}: its rows have one cell more than its header; name the three columns, as in id,source,target or "
            "source,target,weight",
            path.string());
    for (const auto& [edge, third] : std::exchange(rows_, {})) {
      require(!has_weights_ || edge.weight > 0, "{}: a weight must be above 0, not {}", path.string(), edge.weight);
      edges.push_back(has_weights_ ? edge : Edge{edge.to, third});
    }
    has_weights_ = false;
  }

 private:
  std::vector<std::pair<Edge, std::uint64_t>> rows_;
  bool has_weights_ = false;
};

/// Whether the first nodes count the rows, and the weights look like second nodes. A path or a ring counts rows too.
bool may_have_index(const std::vector<Edge>& edges) {
  std::set<std::uint64_t> seconds;
  for (std::size_t i = 0; i < edges.size(); ++i) {
    if (edges[0].from > 1 || edges[i].from != edges[0].from + i || edges[i].weight != std::floor(edges[i].weight))
      return false;
    seconds.insert(edges[i].to);
  }
  const auto most = [&](const auto& holds) { return 2 * std::ranges::count_if(edges, holds) >= std::ssize(edges); };
  return most([&](const Edge& edge) {
           return edge.weight > 1 && edge.weight < 0x1p63 && seconds.contains(static_cast<std::uint64_t>(edge.weight));
         }) &&
         !most([](const Edge& edge) { return edge.to == edge.from + 1; });
}

class EdgeReader {
 public:
  EdgeReader(std::filesystem::path path, bool directed, bool by_position)
      : path_(std::move(path)), directed_(directed), by_position_(by_position) {}

  void read(const Line& line) {
    if (line.begins_file()) begin_file(line);
    if (matrix_) return matrix_->read(line.text, edges_);
    refuse_spreadsheet_errors(line.text);
    if (line.text.find_first_not_of(" \t,;") == npos || (!is_at_top_ && line.text == header_)) return;
    if (is_at_top_ && take_header(line.text)) return;
    if (is_comment(line.text)) return;
    if (std::exchange(is_at_top_, false) && !by_position_) choose_columns(line.text);
    if (layout_ == Layout::named) return append(edge_of(named_cells(line.text)), edges_);
    if (layout_ == Layout::one_unnamed) return unnamed_.add(cells_in_order(line.text));
    const bool has_attributes = line.text.find('{') < line.text.find_first_of("#%");
    append(edge_of(has_attributes ? cells_with_attributes(line.text) : cells_in_order(line.text)), edges_);
  }

  std::shared_ptr<const Adjacency> finish() {
    end_file();
    unnamed_.move_to(edges_, path_);
    require(!edges_.empty(), "{}: it has no edges", path_.string());
    require(by_position_ || first_node_ > 0 || !has_unnamed_nodes_ || !may_have_index(edges_),
            "{}: its first column counts the rows, and may be an index; name the three columns, as in id,source,target "
            "or source,target,weight",
            path_.string());
    return std::make_shared<const Adjacency>(std::move(edges_), directed_, first_node_);
  }

 private:
  enum class Layout : std::uint8_t { in_order, named, one_unnamed };

  void begin_file(const Line& line) {
    end_file();
    is_at_top_ = true;
    has_own_header_ = false;
    comment_.clear();
    if (by_position_ || !MatrixMarket::begins(line.text)) return;
    matrix_.emplace(line, directed_);
    first_node_ = 1;
  }

  void end_file() {
    if (matrix_) matrix_->finish();
    matrix_.reset();
  }

  bool take_header(std::string_view line) {
    if (is_comment(line)) {
      comment_ = line.substr(std::min(line.size(), line.find_first_not_of("#% ")));
      return true;
    }
    // Excel's hint at the separator.
    if (line.starts_with("sep=")) return true;
    if (has_own_header_) return line == header_;
    has_own_header_ = is_header(split_cells(line));
    if (has_own_header_) header_ = line;
    return has_own_header_;
  }

  /// A file of a folder that has no header is read as the one before it.
  void choose_columns(std::string_view first_row) {
    const std::vector<std::string_view> row = split_cells(first_row.substr(0, first_row.find_first_of("#%")));
    std::vector<std::string_view> header = split_cells(has_own_header_ ? header_ : comment_);
    has_unnamed_nodes_ = !names_both_ends(header) && (!has_own_header_ || header.size() > 2);
    // NumPy and SNAP write the header as a comment.
    if (!has_own_header_ && (!names_both_ends(header) || header.size() != row.size())) return;
    while (header.size() > 2 && header.back().empty()) header.pop_back();
    const bool has_one_more = row.size() == header.size() + 1 && !row.back().empty() && !row.back().starts_with('{');
    const bool has_row_names =
        has_one_more && (header.size() > 2 || (first_row.starts_with('"') && std::ranges::count(first_row, '"') == 2));
    if (has_row_names) header.insert(header.begin(), "");
    columns_ = EdgeColumns::of(header, row);
    layout_ = Layout::named;
    if (columns_ == EdgeColumns()) layout_ = Layout::in_order;
    if (columns_ == EdgeColumns{2, 0, 1, std::nullopt}) layout_ = has_one_more ? Layout::one_unnamed : Layout::in_order;
  }

  [[nodiscard]] Cells named_cells(std::string_view line) const {
    std::vector<std::string_view> cells = split_cells(line);
    const std::size_t found = cells.size();
    while (cells.size() > columns_.count && cells.back().empty()) cells.pop_back();
    // The tabs before empty cells at the end of a line have been trimmed.
    require(cells.size() == columns_.count || (found < columns_.count && line.find('\t') != npos),
            "the row has {} cells, but the header has {}", found, columns_.count);
    cells.resize(columns_.count);
    require(!is_total(cells[0]), "the row holds totals, and no edge");
    require(!cells[columns_.from].empty() && !cells[columns_.to].empty(), "a cell is empty");
    return {cells[columns_.from], cells[columns_.to], columns_.weight ? cells[*columns_.weight] : ""};
  }

  std::filesystem::path path_;
  bool directed_;
  bool by_position_;
  std::vector<Edge> edges_;
  std::uint64_t first_node_ = 0;

  std::optional<MatrixMarket> matrix_;
  /// Before the file's first edge.
  bool is_at_top_ = true;
  bool has_own_header_ = false;
  /// No header says which of three columns are the nodes.
  bool has_unnamed_nodes_ = false;
  std::string header_;
  /// The last one at the top of the file.
  std::string comment_;
  Layout layout_ = Layout::in_order;
  EdgeColumns columns_;
  UnnamedColumn unnamed_;
};

}  // namespace

std::shared_ptr<const Adjacency> read_edges(const std::filesystem::path& path, bool directed, bool by_position) {
  EdgeReader reader(path, directed, by_position);
  for_each_numbered_line(path, [&](const Line& line) { reader.read(line); });
  return reader.finish();
}

Graph Graph::read(const std::filesystem::path& path, bool directed) {
  Graph graph;
  graph.adjacency_ = read_edges(path, directed);
  return graph;
}

}  // namespace troupe
