#include "tests/support/checks.hpp"
#include "tests/support/jobs.hpp"

namespace troupe::test {
namespace {

Checkpoint small_checkpoint() {
  std::optional<Checkpoint> checkpoint;
  Job job = counting_job({5, 4, 3});
  job.steps = 3;
  job.validate_every = 1;
  job.listeners = {early_stopping({.patience = 2})};
  capture_checkpoint(job, 3, checkpoint);
  run(job);
  return checkpoint.value();
}

TEST(CheckpointFile, ComesBackWhole) {
  const Scratch scratch;
  small_checkpoint().save(scratch / "a");
  const Checkpoint loaded = Checkpoint::load(scratch / "a");
  EXPECT_EQ(loaded.step(), 3);
  EXPECT_EQ(load_weights(scratch / "a")["w"][0], 3);
  loaded.save(scratch / "b");
  EXPECT_EQ(scratch.read("a"), scratch.read("b"));
}

TEST(CheckpointFile, IsRefusedIfAnyByteIsChangedOrCut) {
  const Scratch scratch;
  small_checkpoint().save(scratch / "good");
  const std::string bytes = scratch.read("good");
  for (std::size_t i = 0; i < bytes.size(); ++i) {
    std::string flipped = bytes;
    flipped[i] ^= 0x10;
    EXPECT_THAT(refusal([&] { Checkpoint::load(scratch.write("bad", flipped)); }), HasSubstr("bad: ")) << i;
    EXPECT_THAT(refusal([&] { Checkpoint::load(scratch.write("bad", bytes.substr(0, i))); }), HasSubstr("bad: ")) << i;
  }
}

TEST(CheckpointFile, NamesANewerFormat) {
  const Scratch scratch;
  small_checkpoint().save(scratch / "a");
  std::string bytes = scratch.read("a");
  bytes[8] = 4;
  EXPECT_THAT(refusal([&] { Checkpoint::load(scratch.write("a", bytes)); }), HasSubstr("checkpoint format 4"));
}

TEST(CheckpointFile, SurvivesAFullDisk) {
  const Scratch scratch;
  const Checkpoint checkpoint = small_checkpoint();
  checkpoint.save(scratch / "a");
  std::filesystem::create_symlink("/dev/full", scratch / "a.partial");
  EXPECT_THAT([&] { checkpoint.save(scratch / "a"); },
              testing::ThrowsMessage<Error>(HasSubstr("No space left on device")));
  EXPECT_EQ(Checkpoint::load(scratch / "a").step(), 3);
}

TEST(CheckpointFolder, NamesTheOneBeforeADamagedLatest) {
  const Scratch scratch;
  EXPECT_FALSE(latest_checkpoint(scratch.path()));
  small_checkpoint().save(scratch / "step-00000003.ckpt");
  std::ignore = scratch.write("step-00000009.ckpt.partial", "left by a kill");
  EXPECT_EQ(latest_checkpoint(scratch.path())->step(), 3);
  std::ignore = scratch.write("step-00000009.ckpt", "TROUPECK");
  EXPECT_THAT(refusal([&] { latest_checkpoint(scratch.path()); }),
              HasSubstr("truncated; move it away to go on from step-00000003.ckpt"));
}

TEST(Safetensors, ComeBackInOrder) {
  const Scratch scratch;
  const Weights weights({{"z", {2}}, {"a\"b", {}}, {"m", {1, 2}}}, {1, 2, 3, 1e-40F, -0.0F});
  save_weights(weights, scratch / "w");
  const Weights loaded = load_weights(scratch / "w");
  EXPECT_EQ(loaded.tensors(), weights.tensors());
  EXPECT_EQ(to_vector(loaded.values()), to_vector(weights.values()));
}

TEST(Safetensors, RefuseBadHeaders) {
  const Scratch scratch;
  const auto message_for = [&](const std::string& header, const std::string& data) {
    const std::string size = {static_cast<char>(header.size()), 0, 0, 0, 0, 0, 0, 0};
    return refusal([&] { load_weights(scratch.write("w", size + header + data)); });
  };
  EXPECT_THAT(message_for(R"({"a":{"dtype":"F32","shape":[2],"data_offsets":[0,8]}})", "1234"), HasSubstr("truncated"));
  EXPECT_THAT(message_for(R"({"a":{"dtype":"F32","shape":[2],"data_offsets":[0,4]}})", "1234"),
              HasSubstr("does not match its shape"));
  EXPECT_THAT(message_for(R"({"a":{"dtype":"F32","shape":[1],"data_offsets":[4,8]}})", "12345678"), HasSubstr("gap"));
  EXPECT_THAT(message_for(R"({"a":{"dtype":"C64","shape":[],"data_offsets":[0,8]}})", ""),
              HasSubstr("unsupported type C64"));
  EXPECT_THAT(message_for(R"({"a":[[[[[[[[[[[[1]]]]]]]]]]]]})", ""), HasSubstr("nested too deeply"));
  EXPECT_THAT(message_for("PK, as PyTorch's own files begin", ""),
              HasSubstr("neither a safetensors file nor a checkpoint"));
}

}  // namespace
}  // namespace troupe::test
