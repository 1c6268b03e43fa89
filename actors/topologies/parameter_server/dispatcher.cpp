#include "actors/topologies/parameter_server/dispatcher.hpp"

#include <algorithm>
#include <cmath>

#include "actors/shards/shard.hpp"

namespace troupe {

std::uint64_t Dispatcher::begin_again() {
  release();
  const std::uint64_t given_up = steps_out();
  orders_.clear();
  finished_.clear();
  slots_.clear();
  for (const NodeList::Entry& entry : nodes_.entries()) {
    for (std::uint32_t i = 0; i < entry.peer.trainers; ++i)
      slots_.push_back({entry.peer.id, i, entry.peer.first_trainer + i});
  }
  return given_up;
}

const NodeList::Entry& Dispatcher::entry_of(const TrainerSlot& slot) const {
  return *std::ranges::find(nodes_.entries(), slot.node, [](const NodeList::Entry& entry) { return entry.peer.id; });
}

std::uint64_t Dispatcher::steps_out() const {
  std::uint64_t steps = 0;
  for (const Order& order : orders_) steps += order.steps();
  return steps;
}

std::uint64_t Dispatcher::room() const {
  const Job& job = checked_.job;
  const std::uint64_t step = tracker_.progress().step;
  std::uint64_t last = job.steps.value_or(std::numeric_limits<std::uint64_t>::max());
  if (job.validate_every > 0) last = std::min(last, step - (step % job.validate_every) + job.validate_every);
  const auto is_at_bound = [&](const Order& order) { return order.overlaps >= server_.staleness; };
  if (server_.mode == ParameterServer::Mode::bounded && std::ranges::any_of(orders_, is_at_bound)) return 0;
  return last - std::min(last, step + steps_out());
}

std::uint64_t Dispatcher::samples_waiting() const {
  if (is_sync()) return orders_.empty() ? partitioner_.samples_left(dispatched_) : 0;
  std::uint64_t waiting = 0;
  for (const TrainerSlot& slot : slots_) {
    if (slot.load >= server_.in_flight) continue;
    for (const Range run : partitioner_.unused(entry_of(slot), dispatched_)) waiting += run.size();
  }
  return room() > 0 ? waiting : 0;
}

void Dispatcher::dispatch(bool takes_short_batches) {
  if (orders_.empty()) dispatched_ = tracker_.progress().data;
  if (is_sync()) return dispatch_portions(takes_short_batches);
  // Every trainer gets a first ticket before any gets a second.
  for (std::uint32_t load = 0; load < server_.in_flight; ++load) {
    for (std::size_t first = next_slot_, i = first; i < first + slots_.size(); ++i) {
      TrainerSlot& slot = slots_[i % slots_.size()];
      if (slot.load <= load && dispatch_to(slot, takes_short_batches)) next_slot_ = (i + 1) % slots_.size();
    }
  }
}

void Dispatcher::dispatch_portions(bool takes_short_batches) {
  const std::uint64_t left = partitioner_.samples_left(dispatched_);
  if (orders_.empty() && left >= (takes_short_batches ? 1 : checked_.job.batch)) {
    WorkPlan plan = partitioner_.step(tracker_.progress().step + 1, dispatched_);
    Order& order = orders_.emplace_back(Order{.after = std::move(plan.after)});
    for (auto [node, assignment] : plan.assignments) {
      for (auto [portion, end] = assignment.mine; portion < end; ++portion) {
        assignment.mine = {portion, portion + 1};
        order.parts.push_back({{.steps = {assignment}}, checked_.local[0] ? std::optional(node) : std::nullopt});
      }
    }
  }
  if (orders_.empty()) return;
  for (Part& part : orders_.front().parts) {
    if (part.slot != nullptr) continue;
    const auto slot = std::ranges::find_if(
        slots_, [&](const TrainerSlot& each) { return each.load == 0 && part.owner.value_or(each.node) == each.node; });
    if (slot != slots_.end()) send(part, *slot);
  }
}

bool Dispatcher::dispatch_to(TrainerSlot& slot, bool takes_short_batches) {
  const NodeList::Entry& entry = entry_of(slot);
  const bool is_local = steps_locally(server_.mode);
  const std::uint64_t out = steps_out();
  const std::uint64_t most = std::min<std::uint64_t>(is_local ? server_.period : 1, room());
  Ticket ticket;
  while (ticket.steps.size() < most) {
    const std::vector<Range> runs = partitioner_.unused(entry, dispatched_);
    const std::uint64_t batch = checked_.job.batch;
    // A gap will not grow, so there is no use in waiting for it to.
    if (runs.empty() || (runs.size() == 1 && runs[0].size() < batch && !takes_short_batches)) break;
    const Range samples{runs[0].begin, runs[0].begin + std::min(batch, runs[0].size())};
    dispatched_.use(partitioner_.key_of(entry), samples);
    const std::uint64_t ahead = out + ticket.steps.size();
    if (is_local) ticket.rates.push_back(tracker_.rates(partitioner_.total_steps(), ahead));
    ticket.steps.push_back(
        {Split::train, tracker_.progress().step + ahead + 1, dispatched_.epoch, samples, {0, 1}, {0, 1}, 1});
  }
  if (ticket.steps.empty()) return false;
  for (Order& other : orders_) ++other.overlaps;
  orders_.push_back({.parts = {{std::move(ticket)}}, .key = partitioner_.key_of(entry), .overlaps = orders_.size()});
  send(orders_.back().parts[0], slot);
  return true;
}

void Dispatcher::send(Part& part, TrainerSlot& slot) {
  part.slot = &slot;
  ++slot.load;
  part.ticket.number = run_.new_number();
  part.ticket.trainer = slot.number;
  part.ticket.hyperparameters = tracker_.hosts_hyperparameters();
  part.ticket.measures = measures_gradients(checked_);
  part.ticket.generation = nodes_.generation();
  if (steps_locally(server_.mode)) {
    part.ticket.last_committed = log_.last_ticket_of(slot.node, slot.index);
    if (part.ticket.last_committed == 0) part.ticket.start = first_state_of(slot.number);
  }
  run_.context().tell(slot.node, {Role::runner, slot.index}, part.ticket);
}

void Dispatcher::set_saved_states(std::uint64_t step, TrainerStates states) {
  saved_step_ = step;
  saved_states_ = std::move(states);
}

// Under elastic, a copy from long ago would pull the shards back towards it.
TrainerState Dispatcher::first_state_of(std::uint32_t trainer) const {
  const bool is_recent = tracker_.progress().step < saved_step_ + (server_.period * slots_.size());
  return is_recent && saved_states_.contains(trainer) ? saved_states_.at(trainer) : TrainerState{};
}

void Dispatcher::collect(TicketReport report) {
  for (Order& order : orders_) {
    const auto part =
        std::ranges::find(order.parts, report.number, [](const Part& each) { return each.ticket.number; });
    if (part == order.parts.end()) continue;
    part->report = std::move(report);
    if (is_sync()) --part->slot->load;
    if (std::ranges::all_of(order.parts, [](const Part& each) { return each.report.has_value(); }))
      finished_.push_back(&order);
    return;
  }
}

TakenStep Dispatcher::taken(const Order& order, std::size_t step) const {
  TakenStep sum;
  StepEvent& event = sum.event;
  const auto steps = static_cast<double>(order.steps());
  for (const Part& part : order.parts) {
    const TicketReport& report = *part.report;
    const Attempt& attempt = report.steps.at(step);
    sum.training += attempt.training;
    sum.scoring += attempt.scoring;
    if (!event.skipped) event.skipped = attempt.fault;
    event.gradient_norms = gradient_norms(checked_, attempt.training.weight, attempt.squares);
    event.compute_seconds = std::max(event.compute_seconds, report.compute_seconds / steps);
    event.exchange_seconds = std::max(event.exchange_seconds, report.exchange_seconds / steps);
    if (step + 1 == order.steps()) event.bytes_sent = std::max(event.bytes_sent, report.bytes_sent);
  }
  event.samples = sum.training.samples;
  event.nodes = static_cast<std::uint32_t>(nodes_.entries().size());
  return sum;
}

CommitLog::Entry Dispatcher::entry_for(const Order& order, std::uint64_t step, std::uint64_t ahead,
                                       DataPosition& position) const {
  const Part& first = order.parts[0];
  CommitLog::Entry entry{
      {.steps = {step, step + order.steps()}, .rates = tracker_.rates(partitioner_.total_steps(), ahead)}};
  ShardUpdate& update = entry.update;
  for (const Part& part : order.parts) {
    update.tickets.push_back(part.ticket.number);
    update.weights.push_back(part.report->steps.at(0).training.weight);
  }
  for (std::size_t i = 0; i < order.steps(); ++i) {
    TakenStep& each = entry.steps.emplace_back(taken(order, i));
    each.event.lr = first.ticket.rates.empty() ? update.rates.lr : first.ticket.rates[i].lr;
    each.event.staleness = step - first.report->pulled_step;
    if (!is_sync()) position.use(order.key, first.ticket.steps[i].samples);
    if (!checked_.stream && partitioner_.samples_left(position) == 0) position = {.epoch = position.epoch + 1};
    each.after = is_sync() ? order.after : position;
  }
  if (steps_locally(server_.mode)) entry.trainer = {first.slot->node, first.slot->index};
  if (server_.mode == ParameterServer::Mode::geo) {
    update.kind = ShardUpdate::Kind::add;
    update.scale = 1 / static_cast<double>(slots_.size());
  } else if (server_.mode == ParameterServer::Mode::elastic) {
    update.kind = ShardUpdate::Kind::blend;
    update.scale = server_.elasticity;
  } else if (entry.steps[0].event.skipped) {
    update.kind = ShardUpdate::Kind::skip;
  } else {
    update.scale = formula::mean_scale(entry.steps[0].training.weight);
    update.policy_scales = checked_.policy_scales(entry.steps[0].training);
  }
  return entry;
}

Dispatcher::Finished Dispatcher::take_finished(StepBounds& bounds) {
  Finished ready;
  if (finished_.empty()) return ready;
  DataPosition position = tracker_.progress().data;
  std::uint64_t ahead = 0;
  for (bool goes_on = true; goes_on && !finished_.empty(); finished_.pop_front()) {
    Order& order = *finished_.front();
    CommitLog::Entry entry = entry_for(order, tracker_.progress().step + ahead, ahead, position);
    double pushed = 0;
    for (const Part& part : order.parts) pushed += part.report->largest;
    const bool is_proven = bounds.prove(entry.update, pushed);
    if (!is_proven && !ready.entries.empty()) break;
    ready.needs_trial = !is_proven;
    order.is_taken = true;
    ahead += order.steps();
    goes_on = is_proven &&
              std::ranges::none_of(entry.steps, [](const TakenStep& step) { return step.event.skipped.has_value(); });
    ready.entries.push_back(std::move(entry));
  }
  return ready;
}

void Dispatcher::release() {
  orders_.remove_if([&](const Order& order) {
    if (order.is_taken && !is_sync()) --order.parts[0].slot->load;
    return order.is_taken;
  });
}

std::map<std::string, double> gradient_norms(const CheckedJob& checked, double weight,
                                             std::span<const double> squares) {
  std::map<std::string, double> norms;
  if (!checked.wants_gradient_norms()) return norms;
  const std::vector<Tensor>& tensors = *checked.tensors;
  for (std::size_t i = 0; i < squares.size(); ++i) {
    if (i < tensors.size() && !tensors[i].trained) continue;
    norms[i < tensors.size() ? tensors[i].name : checked.spec.tables.at(i - tensors.size()).name] =
        formula::mean_scale(weight) * std::sqrt(squares[i]);
  }
  return norms;
}

}  // namespace troupe
