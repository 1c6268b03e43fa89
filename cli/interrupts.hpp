#pragma once

namespace troupe::cli {

/// From now on, SIGINT and SIGTERM are noted and do not end the process. Another one, a second or more later, does.
void catch_interrupts();

struct Interrupt {
  /// 0 if none has come.
  int signal = 0;
  /// The terminal sends its signal to the children too.
  bool from_terminal = false;
};

Interrupt pending_interrupt();

}  // namespace troupe::cli
