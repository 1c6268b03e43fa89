#include <thread>

#include "actors/update.hpp"
#include "actors/workbench.hpp"
#include "core/threads.hpp"

namespace troupe {

void download(const Node& node, Computed& computed) {
  for (Term& term : computed.terms) Workbench(node, computed.local_trainer).download(term);
}

CardUpdate::CardUpdate(const Node& node, Step step, Averaged gradient, ModelState before)
    : PendingUpdate(node, std::move(step), std::move(gradient), std::move(before)),
      on_cards_{.gradient = gradient_.segments[0].terms[0].gradient, .before = before_, .measures = needs_norms()} {
  make_room([&] { return node.new_vector(); });
  on_cards_.after = after_;
  if (on_cards_.gradient.mirror() == nullptr) {
    staged_ = node.pool.take(node.checked.size);
    on_cards_.gradient = node.new_vector();
  }
  const auto rule = std::dynamic_pointer_cast<const BuiltInRule>(node.checked.rule_with(step_.hyperparameters));
  for (const ParameterGroup& group : node.checked.groups) {
    on_cards_.formulas.push_back(
        rule->formula(step_.lr * group.lr_scale, group.weight_decay.value_or(step_.weight_decay), step_.update_count));
  }
}

void CardUpdate::begin(std::uint32_t card) {
  if (is_staged()) node_.cards[card]->upload(staged_.span(), gradient_.training, on_cards_.gradient);
  node_.cards[card]->begin_step(on_cards_);
}

// It polls, because a card that waits for a lost peer would never wake a thread that sleeps on it.
void CardUpdate::finish(std::uint32_t card, const std::stop_token& stop) {
  using namespace std::chrono_literals;
  std::optional<CardOutcome> outcome;
  for (const Time began = Clock::now(); !outcome;) {
    if (stop.stop_requested()) return;
    if (Clock::now() - began > 1ms) std::this_thread::sleep_for(50us);
    outcome = node_.cards[card]->outcome();
    if (!gradient_.group.empty()) gradient_.group[card]->check();
  }
  if (card == 0) {
    gradient_.training.weight = outcome->weight;
    gradient_.training.loss = outcome->loss;
    note_norms(outcome->squares);
  }
  if (outcome->is_finite) return;
  finite_ = false;
  for (Computed& part : gradient_.parts) {
    if (part.local_trainer == card) download(node_, part);
  }
}

}  // namespace troupe
