#pragma once

#include <functional>

#include "actors/stage/stage.hpp"

namespace troupe {

/// The one thing that the coordinator has asked of the nodes, and what it will do once all have answered.
class Errand {
 public:
  using Answers = std::vector<std::pair<NodeId, Answer>>;

  Errand(Stage& stage, std::function<std::uint64_t()> new_number) : stage_(stage), new_number_(std::move(new_number)) {}

  /// `send` calls `ask` any number of times. Any errand before this one is dropped.
  void run(const std::function<void()>& send, std::function<void(Answers&)> then) {
    drop();
    round_ = new_number_();
    then_ = std::move(then);
    send();
    finish_if_answered();
  }

  template <class Message>
  void ask(NodeId node, Message message, ActorId to = {Role::shard}) {
    message.round = round_;
    ++awaited_;
    stage_.tell(node, to, std::move(message));
  }

  void collect(NodeId from, Answer answer) {
    if (!is_out() || answer.round != round_) return;
    answers_.emplace_back(from, std::move(answer));
    finish_if_answered();
  }

  void drop() {
    awaited_ = 0;
    answers_.clear();
    then_ = nullptr;
  }

  [[nodiscard]] bool is_out() const { return then_ != nullptr; }

 private:
  void finish_if_answered() {
    if (answers_.size() < awaited_) return;
    Answers answers = std::exchange(answers_, {});
    std::exchange(then_, nullptr)(answers);
  }

  Stage& stage_;
  std::function<std::uint64_t()> new_number_;
  std::uint64_t round_ = 0;
  std::size_t awaited_ = 0;
  Answers answers_;
  std::function<void(Answers&)> then_;
};

}  // namespace troupe
