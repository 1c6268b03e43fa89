// An all-reduce in two hops. Each node sums its own portions and sends every other node that node's slice; each
// sums its slice over all portions and sends it to all. A node sends and receives about twice the model.
// Two nodes with half of the tree each swap their sums instead, which takes the same bytes and one hop.
// The vector goes bucket by bucket, each as soon as the node's trainers have completed it.

#include <algorithm>
#include <bit>
#include <map>

#include "actors/cast.hpp"
#include "actors/tree.hpp"
#include "actors/update.hpp"
#include "core/halves.hpp"
#include "troupe/error.hpp"

namespace troupe {
namespace {

/// Adds while the trainers' threads are in their backward passes.
constexpr WorkerId early_sums_thread{ThreadRole::network, 1};

std::uint64_t portions_in(const std::vector<Term>& terms) {
  std::uint64_t count = 0;
  for (const Term& term : terms) count += term.portions.size();
  return count;
}

/// The range begins at an even element.
Term part_of(const Term& term, Range range, bool with_tallies) {
  Term part = with_tallies ? term : Term{term.portions, {}, {}, {}, term.rounding, term.is_packed};
  part.gradient = term.is_packed ? term.gradient.slice(packed_size(range.begin), packed_size(range.end))
                                 : term.gradient.slice(range.begin, range.end);
  return part;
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

  void on(Advanced& advanced) {
    if (!is_current(advanced.round)) return;
    round_->trainers[advanced.local_trainer] = std::move(advanced);
    share_complete_buckets();
  }

  void on(Computed& computed) {
    if (!is_current(computed.round)) return;
    const bool has_partners = round_->step.nodes.size() > 1 || node().placement.trainers > 1;
    if (has_partners && !computed.terms[0].gradient.is_on_host()) return bring_to_host(std::move(computed));
    round_->trainers[computed.local_trainer] = {.terms = computed.terms, .buckets = checked().buckets.size()};
    round_->parts.push_back(std::move(computed));
    round_->own_done_at = stage().now();
    share_complete_buckets();
  }

  // Another node may be a step ahead of this one's coordinator link, so these wait in the inbox.

  void on(Contribution& contribution) {
    if (contribution.round < latest_round_) return;
    std::ranges::move(contribution.terms,
                      std::back_inserter(inbox_[contribution.round].contributed[contribution.bucket]));
    collect();
  }

  void on(ReducedSlice& reduced) {
    if (reduced.round < latest_round_) return;
    inbox_[reduced.round].reduced[{reduced.bucket, reduced.slice}] = {std::move(reduced.sum)};
    collect();
  }

 private:
  struct Round {
    Step step;
    Time own_done_at;
    std::map<std::uint32_t, Advanced> trainers{};
    std::vector<Computed> parts{};
    std::uint32_t shared_buckets = 0;
    std::uint64_t bytes_sent = 0;
  };

  struct Inbox {
    /// By bucket, and then by slice.
    std::map<std::uint32_t, std::vector<Term>> contributed;
    std::map<std::pair<std::uint32_t, std::uint32_t>, std::vector<Term>> reduced;
  };

  void receive(Envelope& envelope) override { dispatch(*this, envelope); }

  [[nodiscard]] bool is_current(std::uint64_t round) const { return round_ && round_->step.round == round; }
  [[nodiscard]] std::uint32_t last_bucket() const { return static_cast<std::uint32_t>(checked().buckets.size() - 1); }

  [[nodiscard]] bool swaps() const {
    const Assignment& work = round_->step.work;
    const std::uint64_t middle = std::bit_ceil(work.portions) / 2;
    return round_->step.nodes.size() == 2 && round_->step.slices == 2 &&
           (work.mine.begin == middle || work.mine.end == middle);
  }

  /// From the bucket's beginning.
  [[nodiscard]] Range slice(std::uint32_t bucket, std::uint32_t index) const {
    constexpr std::size_t floats_in_a_cache_line = 16;
    const std::size_t size = checked().buckets.at(bucket).size();
    if (swaps()) return {0, size};
    const Range lines =
        Range{0, (size + floats_in_a_cache_line - 1) / floats_in_a_cache_line}.part(index, round_->step.slices);
    return {std::min(lines.begin * floats_in_a_cache_line, size), std::min(lines.end * floats_in_a_cache_line, size)};
  }

  void bring_to_host(Computed on_device) {
    const auto computed = std::make_shared<Computed>(std::move(on_device));
    offload({.worker = {ThreadRole::trainer, computed->local_trainer},
             .step = round_->step.work.step,
             .work = [this, computed] { download(node(), *computed); },
             .done =
                 [this, computed, began = stage().now()] {
                   computed->seconds = Seconds(stage().now() - began).count();
                   on(*computed);
                 }});
  }

  void share_complete_buckets() {
    std::vector<Term> own;
    std::size_t complete = checked().buckets.size();
    for (const auto& [index, trainer] : round_->trainers) {
      own.insert(own.end(), trainer.terms.begin(), trainer.terms.end());
      complete = std::min(complete, trainer.buckets);
    }
    if (portions_in(own) < round_->step.work.mine.size()) return;
    put_in_order(own, round_->step.work.mine);
    if (round_->step.nodes.size() == 1) return deliver({{{0, checked().buckets[0].end}, own}}, sum_tallies(own));
    const std::size_t first = std::exchange(round_->shared_buckets, static_cast<std::uint32_t>(complete));
    for (std::size_t bucket = first; bucket < complete; ++bucket) share(own, static_cast<std::uint32_t>(bucket));
  }

  void share(std::vector<Term> terms, std::uint32_t bucket) {
    const Range range = checked().buckets[bucket];
    for (Term& term : terms) term = part_of(term, range, bucket == last_bucket());
    sum_subtrees(std::move(terms), range.size(), [this, bucket](const std::vector<Term>& sums) {
      for (std::uint32_t index = 0; index < round_->step.slices; ++index) {
        Contribution contribution{round_->step.round, bucket};
        for (const Term& sum : sums) {
          contribution.terms.push_back(part_of(sum, slice(bucket, index), index == 0 || swaps()));
          count_bytes(round_->step.nodes[index], contribution.terms.back());
        }
        tell(round_->step.nodes[index], Role::averager, std::move(contribution));
      }
    });
  }

  void collect() {
    if (!round_ || round_->step.nodes.size() == 1) return;
    const Step& step = round_->step;
    Inbox& inbox = inbox_[step.round];
    for (auto& [bucket, terms] : inbox.contributed) {
      if (portions_in(terms) != step.work.portions) continue;
      put_in_order(terms, {0, step.work.portions});
      if (swaps()) {
        inbox.reduced[{bucket, 0}] = std::exchange(terms, {});
      } else {
        reduce(std::exchange(terms, {}), bucket);
      }
    }
    if (inbox.reduced.size() < (swaps() ? 1 : step.slices) * checked().buckets.size()) return;
    std::vector<Segment> segments;
    for (const auto& [place, terms] : inbox.reduced) {
      const Range part = slice(place.first, place.second);
      const std::size_t begin = checked().buckets[place.first].begin;
      segments.push_back({{begin + part.begin, begin + part.end}, terms});
      require_size(segments.back().terms, part.size());
    }
    deliver(std::move(segments), sum_tallies(inbox.reduced.at({last_bucket(), 0})));
  }

  void reduce(std::vector<Term> terms, std::uint32_t bucket) {
    const Step& step = round_->step;
    const auto index = static_cast<std::uint32_t>(std::ranges::find(step.nodes, stage().node()) - step.nodes.begin());
    const std::size_t size = slice(bucket, index).size();
    require_size(terms, size);
    sum_subtrees(std::move(terms), size, [this, bucket, index](const std::vector<Term>& sums) {
      for (const NodeId peer : round_->step.nodes) {
        count_bytes(peer, sums[0]);
        tell(peer, Role::averager, ReducedSlice{round_->step.round, bucket, index, sums[0]});
      }
    });
  }

  void count_bytes(NodeId to, const Term& term) {
    if (to != stage().node()) round_->bytes_sent += term.gradient.span().size_bytes();
  }

  static void require_size(const std::vector<Term>& terms, std::size_t size) {
    for (const Term& term : terms) {
      if (term.gradient.size() != (term.is_packed ? packed_size(size) : size))
        throw Error("a node sent a slice of the wrong size");
    }
  }

  /// Adds the terms up as far as the tree allows, into the form that they travel in. `done` is not called if the round
  /// is given up meanwhile.
  void sum_subtrees(std::vector<Term> terms, std::size_t size,
                    const std::function<void(const std::vector<Term>&)>& done) {
    const auto held = std::make_shared<const std::vector<Term>>(std::move(terms));
    const std::vector<std::span<const Term>> groups = largest_subtrees(*held, round_->step.work.portions);
    const bool packs = checked().compression != Compression::none;
    if (groups.size() == held->size() && !packs) return done(*held);
    const auto sums = std::make_shared<std::vector<Term>>();
    for (const auto group : groups) {
      Term& sum = sums->emplace_back(sum_tallies(group));
      sum.gradient =
          group.size() == 1 && !packs ? group[0].gradient : node().pool.take(packs ? packed_size(size) : size);
      sum.rounding = checked().compression;
      sum.is_packed = packs;
      // An odd count leaves half a float unwritten.
      if (packs && size > 0) sum.gradient.span().back() = 0;
    }
    const auto add_range = [held, groups, sums, packs](Range range) {
      for (std::size_t i = 0; i < groups.size(); ++i) {
        if (packs) {
          pack_sum(groups[i], range, (*sums)[i].gradient);
        } else if (groups[i].size() > 1) {
          sum_gradients(groups[i], range.begin, range.of((*sums)[i].gradient.span()));
        }
      }
    };
    const auto go_on = [this, round = round_->step.round, sums, done] {
      if (is_current(round)) done(*sums);
    };
    const std::uint64_t step = round_->step.work.step;
    if (round_->shared_buckets > last_bucket()) return offload_parts(size, step, add_range, go_on);
    offload({.worker = early_sums_thread,
             .step = step,
             .work = [add_range, size] { add_range({0, size}); },
             .done = go_on});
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
