#include "api/runtime_keys.hpp"

#include <fmt/format.h>

#include "api/overrides.hpp"
#include "api/toml_section.hpp"

namespace troupe {

RuntimeOptions parse_runtime_options(std::string_view text) {
  const toml::table root = parse_toml(text, "the options");
  const JobSection keys = section_of(root);
  keys.allow({"device",           "exchange",     "trainers", "feeders",      "role",           "shards",
              "copies",           "listen",       "join",     "advertise",    "nodes",          "min_nodes",
              "takeover",         "tls",          "insecure", "join_timeout", "rejoin_timeout", "failure_timeout",
              "callback_timeout", "stop_timeout", "log"});
  RuntimeOptions options;
  keys.read("device", options.device);
  keys.read("trainers", options.trainers);
  keys.read("feeders", options.feeders);
  keys.read("shards", options.shards);
  keys.read("copies", options.copies);
  keys.read("listen", options.listen);
  keys.read("join", options.join);
  keys.read("advertise", options.advertise);
  keys.read("nodes", options.nodes);
  keys.read("min_nodes", options.min_nodes);
  keys.read("takeover", options.takeover);
  keys.read("insecure", options.insecure);
  if (keys.has("tls")) options.tls = keys.required<std::string>("tls");

  const std::string_view exchange = keys.choice("exchange", {"host", "nccl", "nccl_bf16", "mpi"}, "host");
  if (exchange == "nccl") options.exchange = Exchange::nccl;
  if (exchange == "nccl_bf16") options.exchange = Exchange::nccl_bf16;
  if (exchange == "mpi") options.exchange = Exchange::mpi;
  const std::string_view role = keys.choice("role", {"both", "server", "trainer"}, "unset");
  if (role == "both") options.role = NodeRole::both;
  if (role == "server") options.role = NodeRole::server;
  if (role == "trainer") options.role = NodeRole::trainer;

  for (const auto& [key, seconds] : {std::pair("join_timeout", &options.join_timeout),
                                     {"rejoin_timeout", &options.rejoin_timeout},
                                     {"failure_timeout", &options.failure_timeout},
                                     {"callback_timeout", &options.callback_timeout},
                                     {"stop_timeout", &options.stop_timeout}}) {
    if (keys.has(key)) *seconds = Seconds(keys.required<double>(key));
  }
  if (keys.has("log") && keys.required<bool>("log")) {
    options.log = [](LogLevel, std::string_view line) {
      static_cast<void>(std::fputs(fmt::format("troupe: {}\n", line).c_str(), stderr));
    };
  }
  return options;
}

}  // namespace troupe
