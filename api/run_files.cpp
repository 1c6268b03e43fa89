#include "api/run_files.hpp"

#include <algorithm>
#include <array>
#include <fstream>
#include <functional>

#include "core/json.hpp"
#include "listeners/report/page.hpp"
#include "storage/checkpoint.hpp"

namespace troupe {
namespace {

namespace fs = std::filesystem;

using Test = std::function<bool(const fs::path&)>;

/// None if the folder is absent.
std::vector<fs::path> entries_of(const fs::path& folder, const Test& is_wanted) {
  std::vector<fs::path> entries;
  std::error_code absent;
  std::copy_if(fs::directory_iterator(folder, absent), {}, std::back_inserter(entries), is_wanted);
  return entries;
}

/// A link to nowhere counts, as writing would follow or replace it.
bool has_contents(const fs::path& path) {
  std::error_code unknown;
  return fs::exists(fs::symlink_status(path, unknown)) && !fs::is_empty(path, unknown);
}

std::string beginning_of(const fs::path& file) {
  std::array<char, 64> bytes{};
  std::ifstream input(file, std::ios::binary);
  input.read(bytes.data(), bytes.size());
  return {bytes.data(), static_cast<std::size_t>(input.gcount())};
}

/// Spaces do not count, and the file may have been cut short within the opening.
Test opens_with(std::string_view opening) {
  return [opening](const fs::path& file) {
    std::string text = beginning_of(file);
    std::erase_if(text, [](char letter) { return letter == ' ' || letter == '\n'; });
    return text.starts_with(opening) || opening.starts_with(text);
  };
}

/// The header's length, in eight bytes, is written first.
bool is_safetensors(const fs::path& file) {
  const std::string text = beginning_of(file);
  return text.size() >= 8 && text[7] == '\0' && (text.size() == 8 || text[8] == '{');
}

bool is_event_file(const fs::path& file) {
  return file.filename().string().starts_with("events.out.tfevents.") && file.extension() == ".troupe";
}

bool is_checkpoint_name(const fs::path& file) { return file.filename() == "best.ckpt" || step_in_name(file); }

struct Output {
  fs::path file;
  /// Whether a file that is there is a run's.
  Test is_own;
};

std::vector<Output> outputs_in(const fs::path& folder) {
  const fs::path model = folder / "model.safetensors";
  // A run writes a population's files after its model and its result.
  const bool has_model = has_contents(model);
  const bool has_result = has_contents(folder / "result.json");
  std::vector<Output> outputs = {{folder / "result.json", opens_with(R"({"stop":{"reason":)")},
                                 {folder / "report.html", report::is_page},
                                 {folder / "replay.toml", [=](const fs::path&) { return has_result; }},
                                 {folder / "trials.csv", opens_with("place,member,is_winner,")}};
  for (const fs::path& file : weights_in(folder)) {
    const bool is_expected = file == model || has_model;
    outputs.push_back({file, [=](const fs::path& found) { return is_expected && is_safetensors(found); }});
  }
  // Each of those is first written under another name.
  for (const Output& whole : std::vector(outputs)) outputs.push_back({whole.file.string() + ".partial", whole.is_own});
  outputs.push_back({folder / "metrics.jsonl", opens_with(R"({"event":"start","step":)")});

  std::vector<fs::path> checkpoints = periodic_checkpoints(folder / "checkpoints");
  // Loading the latest says better what is wrong with it.
  if (!checkpoints.empty()) checkpoints.pop_back();
  checkpoints.push_back(folder / "checkpoints" / "best.ckpt");
  for (const fs::path& file : checkpoints) outputs.push_back({file, is_checkpoint});
  return outputs;
}

std::vector<fs::path> subfolders_of(const fs::path& folder) {
  return {folder / "checkpoints", folder / "model.tables", folder / "model.members"};
}

Json last_event_in(const fs::path& log) {
  std::ifstream input(log, std::ios::binary);
  std::string last;
  for (std::string line; std::getline(input, line) && !input.eof();) last.swap(line);
  return parse_json_or_discard(last);
}

}  // namespace

std::optional<fs::path> foreign_file_in(const fs::path& folder) {
  for (const fs::path& subfolder : subfolders_of(folder)) {
    if (fs::exists(fs::symlink_status(subfolder)) && !fs::is_directory(subfolder)) return subfolder;
  }
  for (const auto& [file, is_own] : outputs_in(folder)) {
    if (fs::is_directory(file) || (has_contents(file) && !(fs::is_regular_file(file) && is_own(file)))) return file;
  }
  return std::nullopt;
}

std::optional<fs::path> trace_of_a_run_in(const fs::path& folder) {
  // A host's own `checkpoints` listener may write straight into the folder.
  std::vector<fs::path> paths =
      entries_of(folder, [](const fs::path& file) { return file.extension() == ".ckpt" || is_event_file(file); });
  std::ranges::copy(subfolders_of(folder), std::back_inserter(paths));
  std::ranges::transform(outputs_in(folder), std::back_inserter(paths), &Output::file);
  const auto found = std::ranges::find_if(paths, has_contents);
  return found == paths.end() ? std::nullopt : std::optional(*found);
}

bool has_coordinators_outputs(const fs::path& folder) {
  const std::vector<Output> outputs = outputs_in(folder);
  return !periodic_checkpoints(folder / "checkpoints").empty() || !entries_of(folder, is_event_file).empty() ||
         std::ranges::any_of(outputs, has_contents, &Output::file);
}

std::vector<fs::path> weights_in(const fs::path& folder) {
  std::vector<fs::path> files = entries_of(folder / "model.members", [](const fs::path& file) {
    return file.extension() == ".safetensors" &&
           file.stem().string().find_first_not_of("0123456789") == std::string::npos;
  });
  files.insert(files.end(), {folder / "model.ensemble.safetensors", folder / "model.safetensors"});
  return files;
}

std::vector<fs::path> logs_in(const fs::path& folder) {
  std::vector<fs::path> files = entries_of(folder, is_event_file);
  files.insert(files.end(), {folder / "report.html", folder / "metrics.jsonl"});
  return files;
}

std::vector<fs::path> partial_checkpoints_in(const fs::path& folder) {
  return entries_of(folder / "checkpoints", [](const fs::path& file) {
    return file.extension() == ".partial" && is_checkpoint_name(file.stem()) && fs::is_regular_file(file) &&
           (fs::is_empty(file) || is_checkpoint(file));
  });
}

std::optional<Ending> ending_in(const fs::path& folder) {
  try {
    if (std::ifstream file(folder / "result.json"); file) {
      const Json result = parse_json(std::string(std::istreambuf_iterator<char>(file), {}));
      return Ending{result.at("stop").at("reason"), result.at("steps")};
    }
    const Json event = last_event_in(folder / "metrics.jsonl");
    // It was killed while it was ending.
    if (event.at("event") == "start") return Ending{"cancelled", event.at("step")};
    return Ending{event.at("stop").at("reason"), event.at("step")};
  } catch (const Json::exception&) {
    return std::nullopt;
  }
}

}  // namespace troupe
