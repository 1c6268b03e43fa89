#include <fmt/format.h>

#include <atomic>
#include <cstdlib>
#include <deque>

#include "child.hpp"
#include "commands.hpp"
#include "interrupts.hpp"

namespace troupe::cli {
namespace {

using namespace std::chrono_literals;

Result wait_for_end(const Run& run, const std::function<void()>& check = [] {}) {
  while (true) {
    if (std::optional<Result> result = run.wait_for(50ms)) return std::move(*result);
    if (pending_interrupt().signal != 0) run.leave();
    check();
  }
}

/// Keeps the run's folder while this node leads. As a listener, it has written the result before the other nodes hear
/// that the run has ended, so they can still take over if this one is lost.
class FolderKeeper final : public Listener {
 public:
  FolderKeeper(RunFolder& folder, const JobFile& file, Job job, std::string cluster_name)
      : folder_(folder), file_(file), job_(std::move(job)), cluster_name_(std::move(cluster_name)) {}

  [[nodiscard]] ListenerSpec spec() const override { return {.name = "run_folder", .mode = ListenerMode::watch}; }

  void on_start(const StartEvent& event, Control& /*control*/) override {
    has_started_ = true;
    if (!event.is_takeover) return;
    folder_.claim(cluster_name_);
    say("this node has taken over, and writes the run into " + folder_.path().string());
  }

  void on_end(const Result& result, Control& /*control*/) override {
    if (result.ok()) write(result);
  }

  [[nodiscard]] bool has_started() const { return has_started_; }

  /// With the result that the host gets, which also has what went wrong after `on_end`.
  void finish(const Result& result) const {
    folder_.release();
    if (has_started_) write(result);
  }

 private:
  void write(const Result& result) const {
    folder_.write(result);
    if (result.leaderboard.empty()) return;
    folder_.write("trials.csv", to_csv(result));
    try {
      folder_.write("replay.toml", file_.text_of_replay(replay(job_, result), result.lineage));
    } catch (const InputError& error) {
      // One from before a resume would train another model.
      std::filesystem::remove(folder_.path() / "replay.toml");
      if (result.ok()) say(fmt::format("there is no replay.toml ({})", error.what()));
    }
  }

  RunFolder& folder_;
  const JobFile& file_;
  Job job_;
  std::string cluster_name_;
  std::atomic<bool> has_started_ = false;
};

int work_as_node(Runtime& runtime, const JobFile& file, std::optional<Notes> notes, const Arguments& arguments,
                 bool quiet) {
  const std::string cluster_name = runtime.cluster_name();
  RunFolder folder = RunFolder::for_joining(arguments.out, cluster_name);
  if (!arguments.out.empty() && folder.path() != arguments.out) {
    say(fmt::format("{} holds another run, or an earlier start of this one; if this node takes over, it writes into {}",
                    arguments.out.string(), folder.path().string()));
  }
  Job job = file.job_for_joining(std::move(notes), folder.path(), arguments.out);
  const auto keeper = std::make_shared<FolderKeeper>(folder, file, job, cluster_name);
  job.listeners.push_back(keeper);
  catch_interrupts();
  const Result result = wait_for_end(runtime.start(std::move(job)));
  if (runtime.is_coordinator()) keeper->finish(result);
  // The coordinator reports how the run ended, but not what happened to this node alone.
  const bool is_shared = !runtime.is_coordinator() && (result.ok() || result.samples > 0);
  return quiet && is_shared ? status_of(result) : conclude(result);
}

void share_this_machine(Arguments& arguments) {
  RuntimeOptions& runtime = arguments.runtime;
  if (arguments.servers >= arguments.processes)
    throw InputError("--servers leaves no trainer: there must be more processes");
  if (arguments.servers > 0) runtime.role = NodeRole::server;
  runtime.share = {0, arguments.processes - arguments.servers};
  if (runtime.trainers == 0 || runtime.min_nodes > arguments.processes)
    throw InputError("--processes needs at least one trainer in each, and at least --min-nodes of them");
  runtime.listen = "127.0.0.1:0";
  runtime.nodes = arguments.processes;
  // The other processes are this one's children, and end with it.
  runtime.takeover = false;
}

ChildOptions local_node(const Arguments& arguments, std::size_t index, const std::string& coordinator) {
  const RuntimeOptions& options = arguments.runtime;
  std::vector<std::string> command = {own_path(),
                                      "join",
                                      coordinator,
                                      "--quiet",
                                      "--share",
                                      fmt::to_string(index - std::min<std::size_t>(index, arguments.servers)),
                                      fmt::to_string(arguments.processes - arguments.servers),
                                      "--device=" + options.device,
                                      "--exchange=" + arguments.exchange,
                                      fmt::format("--failure-timeout={}", options.failure_timeout.count())};
  if (arguments.servers > 0) command.emplace_back(index < arguments.servers ? "--role=server" : "--role=trainer");
  if (options.trainers) command.push_back(fmt::format("--trainers={}", *options.trainers));
  if (options.feeders) command.push_back(fmt::format("--feeders={}", *options.feeders));
  return {.command = std::move(command), .environment = security_variables(options), .own_group = true};
}

/// The same command runs on every host, where it finds its role in the environment.
int train_on_hosts(Arguments arguments) {
  if (arguments.runtime.trainers == 0) throw InputError("--trainers 0 would leave every host without a trainer");
  arguments.program = {own_path()};
  for (auto word = arguments.words.begin(); word != arguments.words.end(); ++word) {
    if (*word == "--hosts") {
      ++word;
    } else if (!word->starts_with("--hosts=")) {
      arguments.program.push_back(*word);
    }
  }
  return launch_over_ssh(arguments);
}

}  // namespace

int train(Arguments arguments) {
  exit_on_interrupts();
  const JobFile file = JobFile::load(arguments.job, arguments.overrides);
  if (!arguments.hosts.empty()) return train_on_hosts(std::move(arguments));
  if (arguments.processes > 1) {
    share_this_machine(arguments);
  } else if (arguments.servers > 0 &&
             std::getenv("TROUPE_SERVERS") == nullptr) {  // NOLINT(concurrency-mt-unsafe): no thread yet
    throw InputError("--servers needs --processes or --hosts; elsewhere, give each node its --role");
  }
  arguments.runtime.briefing = file.text();
  Runtime runtime(arguments.runtime);
  if (!runtime.is_coordinator()) {
    // Without saved weights to ask about, it reads its data while the coordinator does.
    const bool starts_afresh = !arguments.resume && !file.has_init();
    return work_as_node(runtime, file, starts_afresh ? std::nullopt : runtime.starting_notes(), arguments, true);
  }

  RunFolder folder(arguments.out, arguments.resume);
  if (arguments.runtime.takeover && !runtime.address().empty()) folder.claim(runtime.cluster_name());
  Job job = file.job(arguments.out, arguments.resume ? folder.checkpoint_to_resume() : std::nullopt);
  if (arguments.resume && !job.resume) say("there is no checkpoint yet, so the run starts from the beginning");
  const auto keeper = std::make_shared<FolderKeeper>(folder, file, job, runtime.cluster_name());
  job.listeners.push_back(keeper);

  catch_interrupts();
  std::deque<Child> children;
  const Run run = runtime.start(job);
  while (children.size() + 1 < arguments.processes)
    children.emplace_back(local_node(arguments, children.size() + 1, runtime.address()));
  const Result result = wait_for_end(run, [&] {
    for (std::size_t i = 0; i < children.size() && pending_interrupt().signal == 0; ++i) {
      // The run would wait for it until the join timeout.
      if (children[i].status() && !keeper->has_started() && !run.wait_for(1s) && !keeper->has_started())
        throw Error(fmt::format("rank {} {} before the run began", i + 1, children[i].ending()));
    }
  });
  const int status = conclude(result);
  if (runtime.is_coordinator()) keeper->finish(result);
  if (result.ok() && !runtime.is_coordinator()) say("another node took over, and has written the run's outputs");
  const auto deadline = std::chrono::steady_clock::now() + (keeper->has_started() ? 2s : 0s);
  for (Child& child : children) child.wait_until(deadline);
  return status;
}

int join(const Arguments& arguments) {
  exit_on_interrupts();
  const bool quiet = !arguments.runtime.log;
  if (!quiet) say("joining the run at " + arguments.runtime.join);
  Runtime runtime(arguments.runtime);
  const std::string text = runtime.briefing();
  if (text.empty())
    throw InputError("the coordinator is not `troupe train`, and has no job file to send; start its own program here");
  const JobFile file = JobFile::parse(text, arguments.overrides);
  return work_as_node(runtime, file, runtime.starting_notes(), arguments, quiet);
}

}  // namespace troupe::cli
