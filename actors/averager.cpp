// An all-reduce in two hops. Each node sums its own portions and sends every other node that node's slice; each
// sums its slice over all portions and sends it to all. A node sends and receives about twice the model.

#include <algorithm>
#include <map>

#include "actors/cast.hpp"
#include "actors/tree.hpp"
#include "actors/update.hpp"
#include "troupe/error.hpp"

namespace troupe {
namespace {

std::uint64_t portions_in(const std::vector<Term>& terms) {
  std::uint64_t count = 0;
  for (const Term& term : terms) count += term.portions.size();
  return count;
}

class Averager final : public Actor {
 public:
  explicit Averager(const Casting& casting) : Actor(casting, "averager") {}

  // No round spans two generations, and a coordinator that has restarted numbers its rounds anew.
  void on(Roster& /*roster*/) {
    round_.reset();
    inbox_.clear();
    latest_round_ = 0;
  }

  void on(Retire& /*retire*/) { tell({Role::member}, Retired{}); }

  void on(Step& step) {
    inbox_.erase(inbox_.begin(), inbox_.lower_bound(step.round));
    latest_round_ = step.round;
    round_ = Round{.step = std::move(step), .own_done_at = stage().now()};
    collect();
  }

  void on(Computed& computed) {
    if (!is_current(computed.round)) return;
    const bool has_partners = round_->step.nodes.size() > 1 || node().cards.size() > 1;
    if (has_partners && computed.terms[0].gradient.mirror() != nullptr) return bring_to_host(std::move(computed));
    round_->own.insert(round_->own.end(), computed.terms.begin(), computed.terms.end());
    round_->parts.push_back(std::move(computed));
    if (portions_in(round_->own) == round_->step.work.mine.size()) share_own_terms();
  }

  // Another node may be a step ahead of this one's coordinator link, so these wait in the inbox.

  void on(Contribution& contribution) {
    if (contribution.round < latest_round_) return;
    std::ranges::move(contribution.terms, std::back_inserter(inbox_[contribution.round].contributed));
    collect();
  }

  void on(ReducedSlice& reduced) {
    if (reduced.round < latest_round_) return;
    inbox_[reduced.round].reduced[reduced.slice] = std::move(reduced.sum);
    collect();
  }

 private:
  struct Round {
    Step step;
    Time own_done_at;
    std::vector<Computed> parts{};
    std::vector<Term> own{};
    std::uint64_t bytes_sent = 0;
  };

  struct Inbox {
    std::vector<Term> contributed;
    std::map<std::uint32_t, Term> reduced;
  };

  void receive(Envelope& envelope) override { dispatch(*this, envelope); }

  [[nodiscard]] bool is_current(std::uint64_t round) const { return round_ && round_->step.round == round; }

  [[nodiscard]] Range slice(std::uint32_t index) const {
    constexpr std::size_t floats_in_a_cache_line = 16;
    const std::size_t size = checked().computes_gradients ? checked().size : 0;
    const Range lines =
        Range{0, (size + floats_in_a_cache_line - 1) / floats_in_a_cache_line}.part(index, round_->step.slices);
    return {std::min(lines.begin * floats_in_a_cache_line, size), std::min(lines.end * floats_in_a_cache_line, size)};
  }

  void bring_to_host(Computed on_card) {
    const auto computed = std::make_shared<Computed>(std::move(on_card));
    offload({.worker = {ThreadRole::trainer, computed->local_trainer},
             .step = round_->step.work.step,
             .work = [this, computed] { download(node(), *computed); },
             .done =
                 [this, computed, began = stage().now()] {
                   computed->seconds = Seconds(stage().now() - began).count();
                   on(*computed);
                 }});
  }

  void share_own_terms() {
    round_->own_done_at = stage().now();
    put_in_order(round_->own, round_->step.work.mine);
    if (round_->step.nodes.size() == 1) return deliver({{{0, checked().size}, round_->own}}, sum_tallies(round_->own));

    sum_subtrees(round_->own, [this](const std::vector<Term>& sums) {
      for (std::uint32_t index = 0; index < round_->step.slices; ++index) {
        Contribution contribution{.round = round_->step.round};
        for (const Term& sum : sums) {
          Term& part = contribution.terms.emplace_back(index == 0 ? sum : Term{.portions = sum.portions});
          part.gradient = sum.gradient.slice(slice(index).begin, slice(index).end);
          count_bytes(round_->step.nodes[index], part);
        }
        tell(round_->step.nodes[index], Role::averager, std::move(contribution));
      }
    });
  }

  void collect() {
    if (!round_ || round_->step.nodes.size() == 1) return;
    const Step& step = round_->step;
    Inbox& inbox = inbox_[step.round];
    if (portions_in(inbox.contributed) == step.work.portions) reduce(std::exchange(inbox.contributed, {}));
    if (inbox.reduced.size() < step.slices) return;
    std::vector<Segment> segments;
    for (std::uint32_t index = 0; index < step.slices; ++index) {
      segments.push_back({slice(index), {inbox.reduced[index]}});
      require_slice(segments.back().terms, index);
    }
    deliver(std::move(segments), std::move(inbox.reduced[0]));
  }

  void reduce(std::vector<Term> terms) {
    const Step& step = round_->step;
    const auto index = static_cast<std::uint32_t>(std::ranges::find(step.nodes, stage().node()) - step.nodes.begin());
    put_in_order(terms, {0, step.work.portions});
    require_slice(terms, index);
    sum_subtrees(std::move(terms), [this, index](const std::vector<Term>& sums) {
      for (const NodeId peer : round_->step.nodes) {
        count_bytes(peer, sums[0]);
        tell(peer, Role::averager, ReducedSlice{round_->step.round, index, sums[0]});
      }
    });
  }

  void count_bytes(NodeId to, const Term& term) {
    if (to != stage().node()) round_->bytes_sent += term.gradient.span().size_bytes();
  }

  void require_slice(const std::vector<Term>& terms, std::uint32_t index) const {
    for (const Term& term : terms) {
      if (term.gradient.size() != slice(index).size()) throw Error("a node sent a slice of the wrong size");
    }
  }

  /// Adds the terms up as far as the tree allows. `done` is not called if the round is given up meanwhile.
  void sum_subtrees(std::vector<Term> terms, const std::function<void(const std::vector<Term>&)>& done) {
    const auto held = std::make_shared<const std::vector<Term>>(std::move(terms));
    const std::vector<std::span<const Term>> groups = largest_subtrees(*held, round_->step.work.portions);
    if (groups.size() == held->size()) return done(*held);
    const std::size_t size = held->front().gradient.size();
    const auto sums = std::make_shared<std::vector<Term>>();
    for (const auto group : groups) {
      sums->push_back(sum_tallies(group));
      sums->back().gradient = group.size() == 1 ? group[0].gradient : node().pool.take(size);
    }
    const auto add_range = [held, groups, sums](Range range) {
      for (std::size_t i = 0; i < groups.size(); ++i) {
        if (groups[i].size() > 1)
          sum_gradients(groups[i], range.begin, (*sums)[i].gradient.span().subspan(range.begin, range.size()));
      }
    };
    offload_parts(size, round_->step.work.step, add_range, [this, round = round_->step.round, sums, done] {
      if (is_current(round)) done(*sums);
    });
  }

  void deliver(std::vector<Segment> segments, Term total) {
    const bool exchanged = round_->step.nodes.size() > 1;
    tell({Role::replica},
         Averaged{.round = round_->step.round,
                  .segments = std::move(segments),
                  .training = std::move(total.training),
                  .scoring = std::move(total.scoring),
                  .parts = std::move(round_->parts),
                  .exchange_seconds = exchanged ? Seconds(stage().now() - round_->own_done_at).count() : 0,
                  .bytes_sent = round_->bytes_sent});
    inbox_.erase(round_->step.round);
    round_.reset();
  }

  std::optional<Round> round_;
  std::uint64_t latest_round_ = 0;
  std::map<std::uint64_t, Inbox> inbox_;
};

}  // namespace

std::shared_ptr<Actor> make_averager(const Casting& casting) { return std::make_shared<Averager>(casting); }

}  // namespace troupe
