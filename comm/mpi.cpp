#include <mpi.h>

#include <array>
#include <tuple>
#include <utility>

#include "comm/fabric.hpp"

namespace troupe {
namespace {

std::string text_of(int code) {
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int size = 0;
  MPI_Error_string(code, text.data(), &size);
  return std::string("MPI failed: ") + text.data();
}

void check(int code) {
  if (code != MPI_SUCCESS) throw Error(text_of(code));
}

bool has_mpi_ended() {
  int has_ended = 0;
  MPI_Finalized(&has_ended);
  return has_ended != 0;
}

/// MPI can be started only once in a process. Unless the host has done so, it lasts from the first runtime to the exit.
class Session {
 public:
  Session() {
    int has_begun = 0;
    check(MPI_Initialized(&has_begun));
    is_ours_ = has_begun == 0;
    check(is_ours_ ? MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &level_) : MPI_Query_thread(&level_));
  }
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session() {
    if (is_ours_ && !has_mpi_ended()) MPI_Finalize();
  }

  [[nodiscard]] bool allows_threads() const { return level_ == MPI_THREAD_MULTIPLE; }

 private:
  bool is_ours_ = false;
  int level_ = MPI_THREAD_SINGLE;
};

class Mpi final : public Fabric {
 public:
  explicit Mpi(std::uint64_t token) {
    static const Session session;
    if (has_mpi_ended()) throw InputError("the exchange mpi cannot be used after MPI_Finalize");
    if (!session.allows_threads())
      throw InputError("the exchange mpi needs MPI to be started with MPI_THREAD_MULTIPLE");
    // So that its messages never meet the host's.
    check(MPI_Comm_dup(MPI_COMM_WORLD, &world_));
    check(MPI_Comm_set_errhandler(world_, MPI_ERRORS_RETURN));
    int size = 0;
    check(MPI_Comm_size(world_, &size));
    check(MPI_Comm_rank(world_, &rank_));
    tokens_.resize(static_cast<std::size_t>(size));
    check(MPI_Allgather(&token, 1, MPI_UINT64_T, tokens_.data(), 1, MPI_UINT64_T, world_));
  }
  Mpi(const Mpi&) = delete;
  Mpi& operator=(const Mpi&) = delete;

  ~Mpi() override {
    if (has_mpi_ended()) return;
    if (requests_.empty()) MPI_Comm_free(&world_);
    // A transfer with a lost rank cannot be called back, so its memory must stay.
    for (MPI_Request& request : requests_) MPI_Request_free(&request);
    if (!transfers_.empty()) std::ignore = std::make_unique<std::vector<Transfer>>(std::move(transfers_)).release();
  }

  [[nodiscard]] int rank() const override { return rank_; }
  [[nodiscard]] const std::vector<std::uint64_t>& tokens() const override { return tokens_; }

  void send(int rank, int tag, const Floats& values, std::uint64_t id) override {
    MPI_Request request{};
    check(MPI_Issend(values.data(), static_cast<int>(values.size()), MPI_FLOAT, rank, tag, world_, &request));
    add(request, {id, values});
  }

  void receive(int rank, int tag, const Floats& values, std::uint64_t id) override {
    MPI_Request request{};
    check(MPI_Irecv(values.data(), static_cast<int>(values.size()), MPI_FLOAT, rank, tag, world_, &request));
    add(request, {id, values});
  }

  std::vector<Ended> poll() override {
    int count = 0;
    places_.resize(requests_.size());
    statuses_.resize(requests_.size());
    const int code =
        MPI_Testsome(static_cast<int>(requests_.size()), requests_.data(), &count, places_.data(), statuses_.data());
    if (code != MPI_ERR_IN_STATUS) check(code);
    std::vector<Ended> ended;
    for (std::size_t i = 0; std::cmp_less(i, count); ++i) {
      const auto place = static_cast<std::size_t>(places_[i]);
      const int own_code = code == MPI_SUCCESS ? code : statuses_[i].MPI_ERROR;
      ended.push_back({transfers_[place].id, own_code == MPI_SUCCESS ? "" : text_of(own_code)});
      requests_[place] = MPI_REQUEST_NULL;
      transfers_[place].values = {};
    }
    if (ended.empty()) return ended;
    std::erase(requests_, MPI_REQUEST_NULL);
    std::erase_if(transfers_, [](const Transfer& transfer) { return transfer.values.empty(); });
    return ended;
  }

 private:
  struct Transfer {
    std::uint64_t id;
    Floats values;
  };

  void add(MPI_Request request, Transfer transfer) {
    requests_.push_back(request);
    transfers_.push_back(std::move(transfer));
  }

  MPI_Comm world_{};
  int rank_ = 0;
  std::vector<std::uint64_t> tokens_;
  /// These two go side by side.
  std::vector<MPI_Request> requests_;
  std::vector<Transfer> transfers_;
  std::vector<int> places_;
  std::vector<MPI_Status> statuses_;
};

std::unique_ptr<Fabric> connect(std::uint64_t token) { return std::make_unique<Mpi>(token); }

}  // namespace
}  // namespace troupe

troupe::ConnectFabric* troupe_mpi() { return troupe::connect; }
