#pragma once

// An interrupt is SIGINT, SIGTERM or, unless it is ignored as under nohup, SIGHUP.

namespace troupe::cli {

/// For the start of a command that runs for long. From now on, an interrupt ends the process with the status
/// `interrupted`, and output that is closed, or that nobody reads any more, is dropped.
void exit_on_interrupts();

/// The same, but an interrupt is only noted. A second SIGINT or SIGTERM, a second or more later, ends the process.
void catch_interrupts();

struct Interrupt {
  /// 0 if none has come. SIGHUP counts as SIGTERM.
  int signal = 0;
  /// The terminal sends its Ctrl-C to the children too.
  bool from_terminal = false;
};

Interrupt pending_interrupt();

}  // namespace troupe::cli
