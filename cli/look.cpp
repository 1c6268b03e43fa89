// The commands that show a run: watch and report.

#include <fmt/format.h>

#include <thread>

#include "commands.hpp"
#include "interrupts.hpp"

namespace troupe::cli {

int watch(const Arguments& arguments) {
  RuntimeOptions options = arguments.runtime;
  options.log = nullptr;
  const Runtime runtime(options);
  catch_interrupts();
  std::stop_source interruption;
  const std::jthread sentry([&](const std::stop_token& done) {
    while (!done.stop_requested() && pending_interrupt().signal == 0)
      std::this_thread::sleep_for(std::chrono::milliseconds(50));
    interruption.request_stop();
  });
  say("watching the run at " + options.join);
  const std::optional<Result> result = runtime.watch(*progress_bar(), interruption.get_token());
  return result ? conclude(*result) : interrupted;
}

int report(const Arguments& arguments) {
  const std::filesystem::path page = arguments.out / "report.html";
  write_report(arguments.out / "metrics.jsonl", page);
  fmt::print("{}\n", page.string());
  return succeeded;
}

}  // namespace troupe::cli
