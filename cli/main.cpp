#include <CLI/CLI.hpp>
#include <csignal>
#include <cstdio>

#include "commands.hpp"

namespace troupe::cli {
namespace {

CLI::Option* add_job(CLI::App& command, Arguments& arguments, const std::string& help) {
  CLI::Option* job = command.add_option("job", arguments.job, help)->type_name("JOB.toml");
  command.add_option("--set", arguments.overrides, "Change a key of the job; may be repeated")
      ->type_name("KEY=VALUE")
      ->allow_extra_args(false);
  return job;
}

void add_weights(CLI::App& command, Arguments& arguments) {
  command.add_option("--weights", arguments.weights, "A safetensors or ONNX file, a checkpoint, or a run's folder")
      ->required()
      ->type_name("FILE");
}

void add_compute(CLI::App& command, RuntimeOptions& runtime) {
  command
      .add_option_function<std::uint32_t>(
          "--trainers", [&](std::uint32_t count) { runtime.trainers = count; },
          "Trainers in each process (default: the cores or GPUs, shared among the processes)")
      ->type_name("N");
  command
      .add_option_function<std::uint32_t>(
          "--feeders", [&](std::uint32_t count) { runtime.feeders = count; },
          "Threads that only read data (default: one for each GPU; with none, the trainers' threads do)")
      ->type_name("N");
  command.add_option("--device", runtime.device, "Where to compute: one trainer on each GPU (default: cpu)")
      ->type_name("cpu|cuda[:0,1]");
}

void add_exchange(CLI::App& command, Arguments& arguments) {
  const std::map<std::string, Exchange> exchanges = {
      {"host", Exchange::host}, {"nccl", Exchange::nccl}, {"nccl-bf16", Exchange::nccl_bf16}, {"mpi", Exchange::mpi}};
  command
      .add_option("--exchange", arguments.exchange,
                  "How tensors travel between nodes (default: host). TLS covers neither NCCL nor MPI")
      ->check(CLI::IsMember({"host", "nccl", "nccl-bf16", "mpi"}).description(""))
      ->each([&arguments, exchanges](const std::string& name) { arguments.runtime.exchange = exchanges.at(name); })
      ->type_name("host|nccl|nccl-bf16|mpi");
}

CLI::Option* add_role(CLI::App& command, RuntimeOptions& runtime) {
  const std::map<std::string, NodeRole> roles = {
      {"both", NodeRole::both}, {"server", NodeRole::server}, {"trainer", NodeRole::trainer}};
  return command
      .add_option_function<std::string>(
          "--role", [&runtime, roles](const std::string& name) { runtime.role = roles.at(name); },
          "Whether this node holds parameter shards, trains, or does both (default)")
      ->check(CLI::IsMember({"both", "server", "trainer"}).description(""))
      ->type_name("both|server|trainer");
}

CLI::Option* add_servers(CLI::App& command, Arguments& arguments) {
  return command
      .add_option("--servers", arguments.servers,
                  "The first N processes or hosts only hold shards, and the rest only train")
      ->type_name("N");
}

void add_shards(CLI::App& command, RuntimeOptions& runtime) {
  command
      .add_option_function<std::uint32_t>(
          "--shards", [&](std::uint32_t count) { runtime.shards = count; },
          "Parameter shards (default: one for each server, or up to 4 in a single process with tables)")
      ->type_name("N");
}

void add_seconds(CLI::App& command, const std::string& name, Seconds& seconds, const std::string& help) {
  command.add_option_function<double>(
             name, [&](double value) { seconds = Seconds(value); }, help)
      ->type_name("SECONDS");
}

void add_security(CLI::App& command, RuntimeOptions& runtime) {
  command.add_option("--tls", runtime.tls, "Certificates from `troupe certs`")->type_name("DIR")->envname("TROUPE_TLS");
  command.add_flag("--insecure", runtime.insecure, "Allow addresses other than loopback without TLS")
      ->envname("TROUPE_INSECURE");
}

CLI::Option* add_hosts(CLI::App& command, Arguments& arguments) {
  return command.add_option("--hosts", arguments.hosts, "Start a node over ssh for each line of FILE")
      ->type_name("FILE");
}

void add_ssh(CLI::App& command, Arguments& arguments) {
  command.add_option("--ssh", arguments.ssh, "The ssh command, with any options")->type_name("COMMAND");
  command.add_option("--port", arguments.port, "The coordinator's port on the first host (default: 7643)")
      ->type_name("N");
}

void add_cluster(CLI::App& command, RuntimeOptions& runtime) {
  add_security(command, runtime);
  add_seconds(command, "--rejoin-timeout", runtime.rejoin_timeout,
              "How long a node that has lost the coordinator tries again (default: 60)");
  add_seconds(command, "--failure-timeout", runtime.failure_timeout,
              "Silence after which a node counts as lost (default: 10)");
  add_seconds(command, "--join-timeout", runtime.join_timeout, "How long nodes wait for each other (default: 300)");
  command.add_flag_callback(
      "--no-takeover", [&] { runtime.takeover = false; }, "No other node succeeds this one, and this one no other");
  command.add_flag_callback(
      "--quiet", [&] { runtime.log = nullptr; }, "Print no log lines; progress is the job's listeners.progress");
}

CLI::Option* add_processes(CLI::App& command, Arguments& arguments) {
  return command.add_option("--processes", arguments.processes, "Processes on this machine, talking over loopback")
      ->check(CLI::Range(1, 1024).description(""))
      ->type_name("N");
}

void add_train(CLI::App& app, Arguments& arguments, int& status) {
  CLI::App& command = *app.add_subcommand("train", "Train a job");
  add_job(command, arguments, "The job file")->required();
  command.add_option("--out", arguments.out, "The folder for the model, result, log and checkpoints")
      ->required()
      ->type_name("DIR");
  command.add_flag("--resume", arguments.resume, "Go on from the latest checkpoint in DIR");
  add_compute(command, arguments.runtime);
  add_exchange(command, arguments);
  CLI::Option* processes = add_processes(command, arguments);
  CLI::Option* listen =
      command.add_option("--listen", arguments.runtime.listen, "Be the coordinator of a cluster, at this address");
  listen->type_name("HOST:PORT")->excludes(processes);
  command.add_option("--nodes", arguments.runtime.nodes, "Start once N nodes, this one included, are there")
      ->type_name("N")
      ->needs(listen);
  command.add_option("--min-nodes", arguments.runtime.min_nodes, "Wait whenever there are fewer nodes (default: 1)")
      ->type_name("N");
  CLI::Option* hosts = add_hosts(command, arguments)->excludes(processes)->excludes(listen);
  add_role(command, arguments.runtime)->excludes(processes)->excludes(hosts);
  add_servers(command, arguments);
  add_shards(command, arguments.runtime);
  command.add_option("--copies", arguments.runtime.copies, "Servers that keep each shard (default: 2)")->type_name("N");
  add_ssh(command, arguments);
  add_cluster(command, arguments.runtime);
  command.callback([&] { status = train(arguments); });
}

void add_node_commands(CLI::App& app, Arguments& arguments, int& status) {
  CLI::App& joining = *app.add_subcommand("join", "Add this machine to a run; the job comes from the coordinator");
  joining.add_option("address", arguments.runtime.join, "The coordinator, or any node of its run")
      ->required()
      ->type_name("HOST:PORT");
  joining.add_option("--set", arguments.overrides, "Change a data path for this machine; may be repeated")
      ->type_name("KEY=VALUE")
      ->allow_extra_args(false);
  joining
      .add_option("--listen", arguments.runtime.listen, "Where to listen for the other nodes (default: a free port)")
      ->type_name("HOST:PORT");
  joining.add_option("--advertise", arguments.runtime.advertise, "Where they reach this one, if that differs")
      ->type_name("HOST[:PORT]");
  joining.add_option("--out", arguments.out, "Where this node writes the run if it takes over, and its tables' rows")
      ->type_name("DIR");
  add_compute(joining, arguments.runtime);
  add_exchange(joining, arguments);
  add_role(joining, arguments.runtime);
  // Hidden: `train --processes` passes it.
  joining
      .add_option_function<std::array<std::uint32_t, 2>>(
          "--share", [&](const auto& share) { arguments.runtime.share = {share[0], share[1]}; })
      ->group("");
  add_cluster(joining, arguments.runtime);
  joining.callback([&] { status = join(arguments); });

  CLI::App& launching = *app.add_subcommand("launch", "Start your own program as a cluster");
  CLI::App& where = *launching.add_option_group("Where");
  add_processes(where, arguments);
  add_hosts(where, arguments);
  where.require_option(1);
  add_servers(launching, arguments);
  add_ssh(launching, arguments);
  add_security(launching, arguments.runtime);
  launching.add_option("program", arguments.program, "The program and its arguments, after --")->required();
  launching.callback([&] { status = launch(arguments); });

  // An empty group hides it: only `launch` runs it, on each host.
  CLI::App& supervising = *app.add_subcommand("supervise")->group("");
  supervising.add_option("program", arguments.program)->required();
  supervising.callback([&] { status = supervise(arguments); });

  CLI::App& certifying = *app.add_subcommand("certs", "Make the certificates for a cluster's TLS");
  certifying.add_option("folder", arguments.out, "Where to put them")->required()->type_name("DIR");
  certifying.callback([&] { status = certs(arguments); });
}

void add_model_commands(CLI::App& app, Arguments& arguments, int& status) {
  CLI::App& evaluating = *app.add_subcommand("eval", "Score weights on the job's validation data, and print JSON");
  add_job(evaluating, arguments, "The job file; without one, give --set data.validation=FILE");
  add_weights(evaluating, arguments);
  add_compute(evaluating, arguments.runtime);
  evaluating.callback([&] { status = eval(arguments); });

  CLI::App& predicting =
      *app.add_subcommand("predict", "Print a line for each sample: its class, probability or values");
  add_job(predicting, arguments, "A job file, for weights that do not describe their model");
  add_weights(predicting, arguments);
  predicting.add_option("--input", arguments.input, "Samples, in the format of the training data")
      ->required()
      ->type_name("FILE");
  predicting.add_flag("--raw", arguments.raw_outputs, "Print the last layer's outputs as they are");
  predicting.callback([&] { status = predict(arguments); });

  CLI::App& generating = *app.add_subcommand("generate", "Print a prompt and what a model of text samples after it");
  add_weights(generating, arguments);
  generating.add_option("--prompt", arguments.prompt, "The text to go on from")->type_name("TEXT");
  generating.add_option("--length", arguments.sampling.length, "The characters to sample (default: 200)")
      ->check(CLI::Range(0, 100'000'000).description(""))
      ->type_name("N");
  generating
      .add_option("--temperature", arguments.sampling.temperature,
                  "Lower is less varied, and 0 takes the likeliest (default: 1)")
      ->type_name("X");
  generating.add_option("--seed", arguments.sampling.seed, "Another seed gives another text (default: 0)")
      ->type_name("N");
  generating.callback([&] { status = generate_text(arguments); });

  CLI::App& exporting =
      *app.add_subcommand("export", "Write a model as one ONNX or safetensors file, for other programs");
  add_job(exporting, arguments, "A job file, to write ONNX from weights that do not describe their model");
  add_weights(exporting, arguments);
  exporting.add_option("--out", arguments.out, "The file to write: NAME.onnx or NAME.safetensors")
      ->required()
      ->type_name("FILE");
  exporting.add_option("--word2vec", arguments.table, "Write only this table, as word2vec's text")->type_name("TABLE");
  exporting.callback([&] { status = export_model(arguments); });

  CLI::App& inspecting =
      *app.add_subcommand("inspect", "Describe a job file, weights, an ONNX file, a checkpoint or a run's folder");
  inspecting.add_option("path", arguments.input, "What to describe")->required()->type_name("PATH");
  inspecting.add_option("--set", arguments.overrides, "Change a key of a job; may be repeated")
      ->type_name("KEY=VALUE")
      ->allow_extra_args(false);
  inspecting.add_flag("--json", arguments.json, "Print JSON");
  inspecting.callback([&] { status = inspect(arguments); });
}

void add_looking_commands(CLI::App& app, Arguments& arguments, int& status) {
  CLI::App& watching = *app.add_subcommand("watch", "Show the progress of a run, without taking part in it");
  watching.add_option("address", arguments.runtime.join, "The coordinator")->required()->type_name("HOST:PORT");
  add_security(watching, arguments.runtime);
  add_seconds(watching, "--join-timeout", arguments.runtime.join_timeout,
              "How long to wait for the coordinator (default: 300)");
  watching.callback([&] { status = watch(arguments); });

  CLI::App& reporting = *app.add_subcommand("report", "Make a run's report.html from its metrics log");
  reporting.add_option("folder", arguments.out, "The run's folder")->required()->type_name("DIR");
  reporting.callback([&] { status = report(arguments); });
}

int run(int argc, char** argv) {
  Arguments arguments;
  arguments.runtime.log = [](LogLevel, std::string_view line) { say(line); };
  arguments.words.assign(argv + 1, argv + argc);
  int status = succeeded;
  CLI::App app("Troupe trains models on threads and across machines.", "troupe");
  app.set_version_flag("--version", std::string("troupe ").append(version()));
  app.require_subcommand(0, 1);
  add_train(app, arguments, status);
  add_node_commands(app, arguments, status);
  add_model_commands(app, arguments, status);
  add_looking_commands(app, arguments, status);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    if (error.get_exit_code() != 0) std::cerr << "troupe: ";
    if (error.get_exit_code() == 0 || !app.get_subcommands().empty() || arguments.words.at(0).starts_with('-'))
      return app.exit(error) == 0 ? succeeded : bad_input;
    std::cerr << "there is no command \"" << arguments.words[0] << "\"\n";
  }
  if (app.get_subcommands().empty()) {
    std::cerr << app.help();
    return bad_input;
  }
  if (std::fflush(stdout) != 0) throw Error("cannot write to standard output");
  return status;
}

}  // namespace
}  // namespace troupe::cli

int main(int argc, char** argv) {
  using namespace troupe::cli;
  // A file that grows past its limit is then an error like a full disk, and not the end of the process.
  static_cast<void>(std::signal(SIGXFSZ, SIG_IGN));
  try {
    return run(argc, argv);
  } catch (const troupe::InputError& error) {
    say(error.what());
    return bad_input;
  } catch (const std::exception& error) {
    say(error.what());
    return failed;
  }
}
