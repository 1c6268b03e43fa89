#pragma once

// The coroutines that a training method is written with: a function that returns a Task may `co_await` other tasks.

#include <coroutine>
#include <exception>
#include <functional>
#include <optional>
#include <type_traits>
#include <utility>

namespace troupe::coroutine {

/// Where a chain of tasks is suspended, and what it waits for.
struct Wait {
  std::coroutine_handle<> task{};
  std::function<bool()> is_over{};
};

struct PromiseBase {
  struct ResumeCaller : std::suspend_always {
    std::coroutine_handle<> caller;
    [[nodiscard]] std::coroutine_handle<> await_suspend(std::coroutine_handle<> /*ended*/) const noexcept {
      return caller;
    }
  };

  // NOLINTNEXTLINE(readability-convert-member-functions-to-static): the compiler calls it on the promise
  [[nodiscard]] std::suspend_always initial_suspend() const { return {}; }
  [[nodiscard]] ResumeCaller final_suspend() const noexcept { return {{}, caller}; }
  void unhandled_exception() { exception = std::current_exception(); }

  Wait* wait = nullptr;
  std::coroutine_handle<> caller = std::noop_coroutine();
  std::exception_ptr exception;
};

template <class Value>
struct Promise : PromiseBase {
  void return_value(Value returned) { value = std::move(returned); }
  Value take() { return std::move(value).value(); }

  std::optional<Value> value;
};

template <>
struct Promise<void> : PromiseBase {
  void return_void() const {}
  void take() const {}
};

/// A coroutine that starts when it is awaited. Destroying it cancels it, and the tasks that it awaits.
template <class Value = void>
class [[nodiscard]] Task {
 public:
  struct promise_type : Promise<Value> {  // NOLINT(readability-identifier-naming): the language's name
    Task get_return_object() { return Task(std::coroutine_handle<promise_type>::from_promise(*this)); }
  };

  Task(Task&& other) noexcept : handle_(std::exchange(other.handle_, {})) {}
  Task& operator=(Task&&) = delete;
  ~Task() {
    if (handle_) handle_.destroy();
  }

  [[nodiscard]] bool await_ready() const { return handle_.done(); }

  // A task that ends at once returns to its caller, and does not resume it, so that a loop cannot fill the stack.
  template <class Caller>
  bool await_suspend(std::coroutine_handle<Caller> caller) {
    handle_.promise().wait = caller.promise().wait;
    handle_.resume();
    handle_.promise().caller = caller;
    return !handle_.done();
  }

  Value await_resume() {
    if (handle_.promise().exception) std::rethrow_exception(handle_.promise().exception);
    return handle_.promise().take();
  }

 private:
  friend class Fiber;
  explicit Task(std::coroutine_handle<promise_type> handle) : handle_(handle) {}

  std::coroutine_handle<promise_type> handle_;
};

template <class Condition>
struct [[nodiscard]] Until {
  Condition condition;

  [[nodiscard]] bool await_ready() const { return condition(); }
  template <class Caller>
  void await_suspend(std::coroutine_handle<Caller> caller) const {
    *caller.promise().wait = {caller, condition};
  }
  void await_resume() const {}
};

/// Suspends a task until its fiber is advanced while the condition holds.
template <class Condition>
Until<Condition> until(Condition condition) {
  static_assert(std::is_trivially_copyable_v<Condition>, "GCC 12 would destroy what it captures by value twice");
  return {condition};
}

/// Runs a task that no other task awaits.
class Fiber {
 public:
  explicit Fiber(Task<> task) : task_(std::move(task)), wait_{task_.handle_, [] { return true; }} {
    task_.handle_.promise().wait = &wait_;
  }
  Fiber(const Fiber&) = delete;
  Fiber& operator=(const Fiber&) = delete;
  ~Fiber() = default;

  /// Runs the task as far as it can go, and returns whether it has ended. Throws what the task threw.
  bool advance() {
    if (!task_.await_ready() && wait_.is_over()) wait_.task.resume();
    if (!task_.await_ready()) return false;
    task_.await_resume();
    return true;
  }

 private:
  Task<> task_;
  Wait wait_;
};

}  // namespace troupe::coroutine
