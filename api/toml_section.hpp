#pragma once

#include <toml++/toml.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace troupe {

/// One table of a job file. Whatever is wrong is an InputError with the dotted key and, if it has one, the line.
class Section {
 public:
  using Names = std::vector<std::string_view>;

  explicit Section(const toml::table* table, std::string prefix = "") : table_(table), prefix_(std::move(prefix)) {}

  /// Refuses any other key, naming the nearest of these.
  void allow(const Names& keys) const;
  [[nodiscard]] bool has(std::string_view key) const { return find(key) != nullptr; }
  [[nodiscard]] bool has_table(std::string_view key) const { return has(key) && find(key)->is_table(); }
  [[nodiscard]] bool has_list(std::string_view key) const { return has(key) && find(key)->is_array(); }
  [[nodiscard]] Names keys() const;
  [[nodiscard]] bool is_present() const { return table_ != nullptr; }

  /// Empty if the key is absent.
  [[nodiscard]] Section section(std::string_view key) const;
  [[nodiscard]] std::vector<Section> sections(std::string_view key) const;
  /// The value if it is `true` or `false`, and nothing if it is anything else.
  [[nodiscard]] std::optional<bool> as_switch(std::string_view key) const;
  /// One of `choices`, in any letter case. Without a fallback the key must be there.
  [[nodiscard]] std::string_view choice(std::string_view key, const Names& choices,
                                        std::string_view fallback = "") const;

  /// Leaves `value` as it is if the key is absent.
  template <class Value>
  void read(std::string_view key, Value& value) const {
    if (const toml::node* node = find(key)) convert(*node, key, value);
  }

  template <class Value>
  [[nodiscard]] Value required(std::string_view key) const {
    if (!has(key)) refuse(table_, key, "is missing");
    Value value{};
    read(key, value);
    return value;
  }

  [[noreturn]] void refuse(std::string_view key, std::string_view problem) const { refuse(find(key), key, problem); }

 private:
  [[nodiscard]] const toml::node* find(std::string_view key) const {
    return table_ == nullptr ? nullptr : table_->get(key);
  }
  [[noreturn]] void refuse(const toml::node* node, std::string_view key, std::string_view problem) const;
  [[noreturn]] void refuse_type(const toml::node& node, std::string_view key, std::string_view expected) const;

  void convert(const toml::node& node, std::string_view key, bool& value) const;
  void convert(const toml::node& node, std::string_view key, double& value) const;
  void convert(const toml::node& node, std::string_view key, std::uint64_t& value) const;
  void convert(const toml::node& node, std::string_view key, std::uint32_t& value) const;
  void convert(const toml::node& node, std::string_view key, std::int64_t& value) const;
  void convert(const toml::node& node, std::string_view key, std::string& value) const;
  void convert(const toml::node& node, std::string_view key, std::variant<std::int64_t, std::string>& value) const;

  template <class Value>
  void convert(const toml::node& node, std::string_view key, std::optional<Value>& value) const {
    convert(node, key, value.emplace());
  }

  template <class Value>
  void convert(const toml::node& node, std::string_view key, std::vector<Value>& values) const {
    if (!node.is_array()) refuse_type(node, key, "a list");
    values.clear();
    for (const toml::node& element : *node.as_array()) convert(element, key, values.emplace_back());
  }

  const toml::table* table_;
  std::string prefix_;
};

}  // namespace troupe
