#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "troupe/troupe.hpp"

namespace troupe::cli {

/// Exit statuses.
constexpr int succeeded = 0;
constexpr int failed = 1;
constexpr int bad_input = 2;
constexpr int non_finite = 3;
constexpr int interrupted = 130;

/// The command line. Each command reads the fields that it has options for.
struct Arguments {
  /// As they were typed.
  std::vector<std::string> words;

  std::filesystem::path job;
  std::vector<std::string> overrides;
  std::filesystem::path out;
  bool resume = false;

  RuntimeOptions runtime;
  std::string exchange = "host";
  std::uint32_t processes = 1;
  std::uint32_t servers = 0;
  std::filesystem::path hosts;
  std::string ssh = "ssh";
  std::uint16_t port = 7643;
  std::vector<std::string> program;

  std::filesystem::path weights;
  std::filesystem::path input;
  std::string table;
  bool raw_outputs = false;
  bool json = false;
  std::string prompt;
  GenerateOptions sampling;
};

int train(Arguments arguments);
int join(const Arguments& arguments);
int launch(const Arguments& arguments);
int launch_over_ssh(const Arguments& arguments);
int supervise(const Arguments& arguments);
int certs(const Arguments& arguments);
int eval(const Arguments& arguments);
int predict(const Arguments& arguments);
int export_model(const Arguments& arguments);
int generate_text(const Arguments& arguments);
int inspect(const Arguments& arguments);
int watch(const Arguments& arguments);
int report(const Arguments& arguments);

/// What tells a launched process to use TLS, or to do without. Empty if the options say neither.
std::map<std::string, std::string> security_variables(const RuntimeOptions& options);

/// The same, which of so many processes are servers, and a new name for the launch.
std::map<std::string, std::string> launch_variables(const Arguments& arguments, std::size_t processes);

/// In lower case, with its dot. A last ".gz" is passed over.
std::string extension_of(const std::filesystem::path& file);

/// Prints a line on standard error.
void say(std::string_view line);
/// Says how the run ended, and returns the exit status for that.
int conclude(const Result& result);
int status_of(const Result& result);

}  // namespace troupe::cli
