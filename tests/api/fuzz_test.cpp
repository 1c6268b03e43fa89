// Every parser either reads a mutated input or refuses it. TROUPE_FUZZ_ROUNDS asks for more than the usual few.

#include <array>
#include <cstring>

#include "comm/greeting.hpp"
#include "core/hash.hpp"
#include "storage/input_file.hpp"
#include "tests/simulation/world.hpp"
#include "tests/support/checks.hpp"
#include "tests/support/jobs.hpp"

namespace troupe::test {
namespace {

using namespace std::literals;

void mutate(std::string& bytes, Random& random) {
  static constexpr std::array pieces = {"\""sv,
                                        ","sv,
                                        ";"sv,
                                        "\n"sv,
                                        "\r"sv,
                                        "\0"sv,
                                        ":"sv,
                                        "."sv,
                                        "-1"sv,
                                        "0"sv,
                                        "["sv,
                                        "{"sv,
                                        "1e99"sv,
                                        "nan"sv,
                                        " "sv,
                                        "="sv,
                                        "\xff\xff\xff\x7f"sv,
                                        "18446744073709551615"sv};
  const std::size_t at = random.below(bytes.size() + 1);
  const std::string_view piece = pieces[random.below(pieces.size())];
  switch (random.below(6)) {
    case 0: bytes.replace(at, 1, 1, static_cast<char>(random())); break;
    case 1: bytes.replace(at, 1, 1, static_cast<char>(random.below(8))); break;
    case 2: bytes.replace(at, piece.size(), piece); break;
    case 3: bytes.insert(at, piece); break;
    case 4: bytes.erase(at, 1 + random.below(8)); break;
    default: bytes.insert(at, bytes.substr(random.below(bytes.size() + 1), random.below(32)));
  }
}

template <class Refusal = InputError>
void fuzz(const std::string& good, const std::function<void(const std::string&)>& parse) {
  const char* asked = std::getenv("TROUPE_FUZZ_ROUNDS");  // NOLINT(concurrency-mt-unsafe)
  const std::uint64_t rounds = asked == nullptr ? 1000 : std::stoull(asked);
  parse(good);
  std::uint64_t refused = 0;
  for (std::uint64_t seed = 0; seed < rounds; ++seed) {
    Random random(seed);
    std::string bytes = good;
    for (std::uint64_t left = 1 + random.below(3); left > 0; --left) mutate(bytes, random);
    try {
      parse(bytes);
    } catch (const Refusal&) {
      ++refused;
    } catch (const std::exception& error) {
      FAIL() << error.what() << " with seed " << seed << ": " << testing::PrintToString(bytes);
    }
  }
  EXPECT_GT(refused, rounds / 10);
}

class Fuzz : public testing::Test {
 protected:
  void fuzz_file(const std::string& good, const std::function<void(const std::filesystem::path&)>& read) {
    fuzz(good, [&](const std::string& bytes) { read(scratch.write("file", bytes)); });
  }

  Scratch scratch;
  const std::string table = "Title\na;b;c;y\n1,5;red;;p\n\"2\";blue;4;q\n3;red;1.000,5;p\n";
};

TEST_F(Fuzz, Csv) {
  fuzz_file(table, [](const auto& file) { all_of(read_csv(file).samples); });
  const Notes notes = read_csv(scratch.write("good", table)).samples->notes();
  fuzz(table, [&](const std::string& text) { (void)parse_csv_inputs(text, notes); });
  fuzz(notes.at("csv"), [&](const std::string& coding) {
    (void)parse_csv_inputs(table, {{"csv", coding}, {"classes", notes.at("classes")}});
  });
}

TEST_F(Fuzz, TextFormats) {
  const SlotOptions slots{.slots = {{"click"}, {"ids", ColumnType::keys}, {"size", ColumnType::dense, {2}}},
                          .label = "click"};
  const std::string ranked = "1 qid:1 1:0.5 3:2\n0 qid:1 2:1 # note\n1 qid:2 3:1\n";
  fuzz_file(ranked, [](const auto& file) { all_of(read_libsvm(file)); });
  fuzz_file(ranked, [](const auto& file) { all_of(read_libsvm(file, {.features = 3})); });
  fuzz_file(ranked, [](const auto& file) { all_of(read_rankings(file, {.features = 3})); });
  fuzz_file("1 1 2 7 9 2 0.5 1\n1 0 0 2 1 1\n", [&](const auto& file) { all_of(read_multislot(file, slots)); });
  fuzz_file("click:1 ids:7 size:1 size:2\nclick:0\n", [&](const auto& file) { all_of(read_slot_values(file, slots)); });
  fuzz_file("from,to\n1,2\n2,3,0.5\n", [](const auto& file) { all_of(Graph::read(file).walks({.walks = 1})); });
}

TEST_F(Fuzz, Arrays) {
  fuzz_file(
      "\0\0\x08\x02\0\0\0\x02\0\0\0\x03"
      "abcdef"s,
      [](const auto& file) { all_of(read_idx(file)); });
  const std::string header = "{'descr': '<i2', 'fortran_order': True, 'shape': (2, 3), }\n";
  fuzz_file("\x93NUMPY\x01\0"s + static_cast<char>(header.size()) + '\0' + header + "aabbccddeeff",
            [](const auto& file) { all_of(read_npy(file)); });
}

TEST_F(Fuzz, Weights) {
  save_weights(Weights({{"a", {2}}, {"b", {1, 1}}}, {1, 2, 3}).with_notes({{"k", "v"}}), scratch / "good");
  fuzz_file(scratch.read("good"), [](const auto& file) { to_vector(load_weights(file).values()); });
}

TEST_F(Fuzz, Text) {
  fuzz_file(
      "\xEF\xBB\xBFgr\xC3\xB6\xC3\x9F"
      "e \xE2\x86\x92 a\r\nb",
      [](const auto& file) { all_of(read_text(file, {.context = 4}).samples); });
}

TEST_F(Fuzz, OnnxFiles) {
  const std::filesystem::path exported = TROUPE_EXPORTED;
  for (const char* name :
       {"twins.dynamo-plain", "unet.script", "lstm.script-plain", "encoder.script-plain", "mobilenet.script"}) {
    SCOPED_TRACE(name);
    fuzz_file(InputFile(exported / (name + ".onnx.gz"s)).read_at_most(1U << 20U), [&](const auto& file) {
      const Weights weights = load_onnx(file);
      export_onnx(weights, scratch / "again");
    });
  }
}

TEST_F(Fuzz, JobFiles) {
  fuzz(R"(epochs = 2
          data = { format = "csv", train = "t.csv", label = "y" }
          optimizer = { type = "sgd", groups = [{ match = "*", lr_scale = 2 }] }
          topology = { type = "population", strategy = "pbt", search = { optimizer.lr = { min = 0.1, max = 1 } } }
          changes.5 = { "optimizer.lr" = 0.1 }
          [model]
          loss = "mse"
          layers = [{ type = "linear", out = 3 }, { type = "relu" }])",
       [](const std::string& text) { (void)JobFile::parse(JobFile::parse(text).text()); });
}

TEST_F(Fuzz, CheckpointsBehindTheirChecksum) {
  std::optional<Checkpoint> checkpoint;
  Job job = counting_job({5, 4, 3});
  job.steps = 3;
  job.validate_every = 1;
  job.listeners = {early_stopping({.patience = 2})};
  capture_checkpoint(job, 3, checkpoint);
  run(job);
  checkpoint->save(scratch / "good");
  const std::string file = scratch.read("good");

  // The header's fields are in docs/formats.md.
  std::array<std::uint64_t, 4> header{};
  std::memcpy(header.data(), file.data(), sizeof header);
  fuzz(file.substr(sizeof header), [&](const std::string& body) {
    header[2] = Hash().add(body).value();
    const std::string head(reinterpret_cast<const char*>(header.data()), sizeof header);
    to_vector(Checkpoint::load(scratch.write("file", head + body)).weights().values());
  });
}

TEST_F(Fuzz, CheckpointsOfFormat1BehindTheirChecksum) {
  const std::string file = InputFile(TROUPE_STORED "/population/step-00000008.ckpt").read_at_most(1U << 20U);
  // After the header of format 3 come the record's size, the count of vectors and their size.
  std::array<std::uint64_t, 7> header{};
  std::memcpy(header.data(), file.data(), sizeof header);
  const std::string vectors = file.substr(sizeof header + header[4]);
  fuzz(file.substr(sizeof header, header[4]), [&](const std::string& body) {
    header[2] = Hash().add(body).add(vectors).value();
    header[4] = body.size();
    const std::string head(reinterpret_cast<const char*>(header.data()), sizeof header);
    to_vector(Checkpoint::load(scratch.write("file", head + body + vectors)).weights().values());
  });
}

TEST_F(Fuzz, EveryKindOfMessage) {
  for (const Topology& topology : std::vector<Topology>{Sync{}, LocalSgd{}, ParameterServer{}, Population{}}) {
    Job job = counting_job();
    job.topology = topology;
    World world(0);
    const Codec& codec = world.codec_of(world.add_node(job, {}, true));
    std::vector<std::any> bodies = {Hello{.rank = 3, .address = "somewhere", .settings = {{"a", "b"}, {"c", "d"}}}};
    for (const Codec::Type& type : codec.types()) bodies.push_back(type.make());
    for (const std::any& body : bodies) {
      Payload payload = codec.encode({{}, body});
      ASSERT_EQ(codec.encode(codec.decode(payload)).bytes, payload.bytes);
      fuzz<std::runtime_error>(std::string(payload.bytes), [&](const std::string& bytes) {
        payload.bytes = bytes;
        std::ignore = codec.decode(payload);
      });
    }
  }
  fuzz<std::runtime_error>(encode(Greeting{}).bytes,
                           [](const std::string& bytes) { decode_greeting({.bytes = bytes}); });
}

TEST_F(Fuzz, MetricsLogs) {
  Job job = counting_job({5, 4});
  job.steps = 2;
  job.listeners = {metrics_log({.file = scratch / "good"})};
  run(job);
  fuzz_file(scratch.read("good"), [&](const auto& file) { write_report(file, scratch / "page"); });
}

}  // namespace
}  // namespace troupe::test
