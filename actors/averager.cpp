// An all-reduce in two hops. Each node sums its own portions and sends every other node that node's slice; each
// sums its slice over all portions and sends it to all. A node sends and receives about twice the model.
// Two nodes with half of the tree each swap their sums instead, which takes the same bytes and one hop.
// The vector goes bucket by bucket, each as soon as the node's trainers have completed it.

#include <algorithm>
#include <bit>
#include <map>

#include "actors/compute/tree.hpp"
#include "actors/compute/update.hpp"
#include "actors/factories.hpp"
#include "core/halves.hpp"
#include "troupe/error.hpp"

namespace troupe {
namespace {

/// Adds while the trainers' threads are in their backward passes.
constexpr WorkerId early_sums_thread{ThreadRole::network, 1};

std::uint64_t portions_in(const std::vector<PartialSum>& terms) {
  std::uint64_t count = 0;
  for (const PartialSum& term : terms) count += term.portions.size();
  return count;
}

/// The range begins at an even element.
PartialSum part_of(const PartialSum& term, Range range, bool with_losses) {
  PartialSum part = with_losses ? term : PartialSum{term.portions, {}, {}, {}, term.rounding, term.is_packed};
  part.gradient = term.is_packed ? term.gradient.slice(packed_size(range.begin), packed_size(range.end))
                                 : term.gradient.slice(range.begin, range.end);
  return part;
}

class Averager final : public Actor {
 public:
  explicit Averager(const ActorArgs& args) : Actor(args, "averager") {
    handle<Reduce, Advanced, Computed, Contribution, ReducedSlice, Roster, Retire>(this);
  }

  // No round spans two generations, and a coordinator that has restarted numbers its rounds anew.
  void on(Roster& /*roster*/) {
    round_.reset();
    inbox_.clear();
    latest_round_ = 0;
  }

  void on(Retire& /*retire*/) { tell({Role::node_agent}, Retired{}); }

  void on(Reduce& request) {
    inbox_.erase(inbox_.begin(), inbox_.lower_bound(request.round));
    latest_round_ = request.round;
    round_ = Round{.request = std::move(request), .own_done_at = context().now()};
    collect();
  }

  void on(Advanced& advanced) {
    if (!is_current(advanced.round)) return;
    round_->trainers[advanced.local_trainer] = std::move(advanced);
    share_complete_buckets();
  }

  void on(Computed& computed) {
    if (!is_current(computed.round)) return;
    const bool has_partners = round_->request.nodes.size() > 1 || node().placement.trainers > 1;
    if (has_partners && !computed.terms[0].gradient.is_on_host()) return bring_to_host(std::move(computed));
    round_->trainers[computed.local_trainer] = {.terms = computed.terms, .buckets = round_->request.buckets.size()};
    round_->parts.push_back(std::move(computed));
    round_->own_done_at = context().now();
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
    Reduce request;
    Time own_done_at;
    std::map<std::uint32_t, Advanced> trainers{};
    std::vector<Computed> parts{};
    std::uint32_t shared_buckets = 0;
    std::uint64_t bytes_sent = 0;
  };

  struct Inbox {
    /// By bucket, and then by slice.
    std::map<std::uint32_t, std::vector<PartialSum>> contributed;
    std::map<std::pair<std::uint32_t, std::uint32_t>, std::vector<PartialSum>> reduced;
  };

  [[nodiscard]] bool is_current(std::uint64_t round) const { return round_ && round_->request.round == round; }
  [[nodiscard]] std::uint32_t last_bucket() const {
    return static_cast<std::uint32_t>(round_->request.buckets.size() - 1);
  }

  [[nodiscard]] bool swaps() const {
    const Assignment& work = round_->request.work;
    const std::uint64_t middle = std::bit_ceil(work.portions) / 2;
    return round_->request.nodes.size() == 2 && round_->request.slices == 2 &&
           (work.mine.begin == middle || work.mine.end == middle);
  }

  /// From the bucket's beginning.
  [[nodiscard]] Range slice(std::uint32_t bucket, std::uint32_t index) const {
    constexpr std::size_t floats_in_a_cache_line = 16;
    const std::size_t length = round_->request.buckets.at(bucket).size();
    if (swaps()) return {0, length};
    const Range lines = Range{0, divide_up(length, floats_in_a_cache_line)}.part(index, round_->request.slices);
    return {std::min(lines.begin * floats_in_a_cache_line, length),
            std::min(lines.end * floats_in_a_cache_line, length)};
  }

  void bring_to_host(Computed on_device) {
    const auto computed = std::make_shared<Computed>(std::move(on_device));
    offload({.worker = {ThreadRole::trainer, computed->local_trainer},
             .step = round_->request.work.step,
             .work = [this, computed] { download(node(), *computed); },
             .done =
                 [this, computed, began = context().now()] {
                   computed->seconds = Seconds(context().now() - began).count();
                   on(*computed);
                 }});
  }

  void share_complete_buckets() {
    std::vector<PartialSum> own;
    std::size_t complete = round_->request.buckets.size();
    for (const auto& [index, trainer] : round_->trainers) {
      own.insert(own.end(), trainer.terms.begin(), trainer.terms.end());
      complete = std::min(complete, trainer.buckets);
    }
    if (portions_in(own) < round_->request.work.mine.size()) return;
    put_in_order(own, round_->request.work.mine);
    if (round_->request.nodes.size() == 1)
      return deliver({{{0, round_->request.buckets[0].end}, own}}, sum_losses(own));
    const std::size_t first = std::exchange(round_->shared_buckets, static_cast<std::uint32_t>(complete));
    for (std::size_t bucket = first; bucket < complete; ++bucket) share(own, static_cast<std::uint32_t>(bucket));
  }

  void share(std::vector<PartialSum> terms, std::uint32_t bucket) {
    const Range range = round_->request.buckets[bucket];
    for (PartialSum& term : terms) term = part_of(term, range, bucket == last_bucket());
    sum_subtrees(std::move(terms), range.size(), [this, bucket](const std::vector<PartialSum>& sums) {
      for (std::uint32_t index = 0; index < round_->request.slices; ++index) {
        Contribution contribution{round_->request.round, bucket};
        for (const PartialSum& sum : sums) {
          contribution.terms.push_back(part_of(sum, slice(bucket, index), index == 0 || swaps()));
          if (index > 0) contribution.terms.back().experience.clear();
          count_bytes(round_->request.nodes[index], contribution.terms.back());
        }
        tell(round_->request.nodes[index], Role::averager, std::move(contribution));
      }
    });
  }

  void collect() {
    if (!round_ || round_->request.nodes.size() == 1) return;
    const Reduce& request = round_->request;
    Inbox& inbox = inbox_[request.round];
    for (auto& [bucket, terms] : inbox.contributed) {
      if (portions_in(terms) != request.work.portions) continue;
      put_in_order(terms, {0, request.work.portions});
      if (swaps()) {
        inbox.reduced[{bucket, 0}] = std::exchange(terms, {});
      } else {
        reduce(std::exchange(terms, {}), bucket);
      }
    }
    if (inbox.reduced.size() < (swaps() ? 1 : request.slices) * round_->request.buckets.size()) return;
    std::vector<Segment> segments;
    for (const auto& [place, terms] : inbox.reduced) {
      const Range part = slice(place.first, place.second);
      const std::size_t begin = round_->request.buckets[place.first].begin;
      segments.push_back({{begin + part.begin, begin + part.end}, terms});
      require_size(segments.back().terms, part.size());
    }
    deliver(std::move(segments), sum_losses(inbox.reduced.at({last_bucket(), 0})));
  }

  void reduce(std::vector<PartialSum> terms, std::uint32_t bucket) {
    const Reduce& request = round_->request;
    const auto index =
        static_cast<std::uint32_t>(std::ranges::find(request.nodes, context().node()) - request.nodes.begin());
    const std::size_t size = slice(bucket, index).size();
    require_size(terms, size);
    sum_subtrees(std::move(terms), size, [this, bucket, index](const std::vector<PartialSum>& sums) {
      for (const NodeId peer : round_->request.nodes) {
        ReducedSlice reduced{round_->request.round, bucket, index, sums[0]};
        if (peer != context().node()) reduced.sum.experience.clear();
        count_bytes(peer, reduced.sum);
        tell(peer, Role::averager, std::move(reduced));
      }
    });
  }

  void count_bytes(NodeId to, const PartialSum& term) {
    if (to == context().node()) return;
    round_->bytes_sent += term.gradient.span().size_bytes();
    for (const Floats& played : term.experience) round_->bytes_sent += played.span().size_bytes();
  }

  static void require_size(const std::vector<PartialSum>& terms, std::size_t size) {
    for (const PartialSum& term : terms) {
      if (term.gradient.size() != (term.is_packed ? packed_size(size) : size))
        throw Error("a node sent a slice of the wrong size");
    }
  }

  /// Adds the terms up as far as the tree allows, into the form that they travel in. `done` is not called if the round
  /// is given up meanwhile.
  void sum_subtrees(std::vector<PartialSum> terms, std::size_t size,
                    const std::function<void(const std::vector<PartialSum>&)>& done) {
    const auto held = std::make_shared<const std::vector<PartialSum>>(std::move(terms));
    const std::vector<std::span<const PartialSum>> groups = largest_subtrees(*held, round_->request.work.portions);
    const bool packs = checked().compression != Compression::none;
    if (groups.size() == held->size() && !packs) return done(*held);
    const auto sums = std::make_shared<std::vector<PartialSum>>();
    for (const auto group : groups) {
      PartialSum& sum = sums->emplace_back(sum_losses(group));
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
    const auto go_on = [this, round = round_->request.round, sums, done] {
      if (is_current(round)) done(*sums);
    };
    const std::uint64_t step = round_->request.work.step;
    if (round_->shared_buckets > last_bucket())
      return offload_parts(size, step, add_range, go_on, round_->request.kind);
    offload({.worker = early_sums_thread,
             .step = step,
             .work = [add_range, size] { add_range({0, size}); },
             .done = go_on});
  }

  void deliver(std::vector<Segment> segments, PartialSum total) {
    const bool exchanged = round_->request.nodes.size() > 1;
    tell({Role::model},
         Averaged{.round = round_->request.round,
                  .segments = std::move(segments),
                  .training = std::move(total.training),
                  .scoring = std::move(total.scoring),
                  .parts = std::move(round_->parts),
                  .exchange_seconds = exchanged ? Seconds(context().now() - round_->own_done_at).count() : 0,
                  .bytes_sent = round_->bytes_sent,
                  .experience = std::move(total.experience)});
    inbox_.erase(round_->request.round);
    round_.reset();
  }

  std::optional<Round> round_;
  std::uint64_t latest_round_ = 0;
  std::map<std::uint64_t, Inbox> inbox_;
};

}  // namespace

std::shared_ptr<Actor> make_averager(const ActorArgs& args) { return std::make_shared<Averager>(args); }

}  // namespace troupe
