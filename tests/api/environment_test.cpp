#include "api/environment.hpp"

#include <map>

#include "tests/support/checks.hpp"

namespace troupe::test {
namespace {

Variables lookup_in(const std::map<std::string, std::string>& variables) {
  return [=](const char* name) { return variables.contains(name) ? std::optional(variables.at(name)) : std::nullopt; };
}

std::string role_in(const std::map<std::string, std::string>& variables) {
  const auto role = role_from(lookup_in(variables));
  return role ? std::to_string(role->rank) + "/" + std::to_string(role->nodes) + " " + role->coordinator : "alone";
}

TEST(Variables, OfSlurm) {
  const auto with_hosts = [](const char* hosts) {
    return role_in({{"SLURM_PROCID", "2"},
                    {"SLURM_STEP_NUM_TASKS", "4"},
                    {"SLURM_JOB_ID", "120005"},
                    {"SLURM_STEP_NODELIST", hosts}});
  };
  EXPECT_EQ(with_hosts("gpu[03-05,09],cpu1"), "2/4 gpu03:7648");
  EXPECT_EQ(with_hosts("a-1,b"), "2/4 a-1:7648");
  EXPECT_EQ(with_hosts("rack[1,2]-n[7-9]"), "2/4 rack1-n7:7648");
  EXPECT_EQ(role_in({{"SLURM_PROCID", "0"}, {"SLURM_NTASKS", "4"}}), "alone");
}

TEST(Variables, OfOpenMpi) {
  std::map<std::string, std::string> variables = {
      {"OMPI_COMM_WORLD_RANK", "1"}, {"OMPI_COMM_WORLD_SIZE", "2"}, {"OMPI_COMM_WORLD_LOCAL_SIZE", "2"}};
  EXPECT_EQ(role_in(variables), "1/2 127.0.0.1:7643");
  variables["OMPI_COMM_WORLD_LOCAL_SIZE"] = "1";
  EXPECT_THAT(refusal([&] { role_in(variables); }), HasSubstr("set TROUPE_COORDINATOR"));
  variables["TROUPE_COORDINATOR"] = "head:9";
  EXPECT_EQ(role_in(variables), "1/2 head:9");
}

TEST(Variables, GivesAProcessItsShareOfTheMachine) {
  std::map<std::string, std::string> variables = {
      {"RANK", "5"}, {"WORLD_SIZE", "8"}, {"MASTER_ADDR", "a"}, {"LOCAL_RANK", "2"}, {"LOCAL_WORLD_SIZE", "3"}};
  const auto share = [&] {
    const MachineShare found = role_from(lookup_in(variables))->share;
    return std::pair(found.index, found.processes);
  };
  EXPECT_EQ(share(), std::pair(2U, 3U));
  variables["TROUPE_LOCAL_NODES"] = "1";
  EXPECT_EQ(share(), std::pair(0U, 1U));
}

TEST(Variables, OfTorchrunAndKubernetes) {
  EXPECT_EQ(role_in({{"RANK", "3"},
                     {"WORLD_SIZE", "8"},
                     {"MASTER_ADDR", "fd00::1"},
                     {"MASTER_PORT", "29500"},
                     {"SLURM_PROCID", "0"},
                     {"SLURM_STEP_NUM_TASKS", "2"}}),
            "3/8 [fd00::1]:29501");
  EXPECT_EQ(role_in({{"JOB_COMPLETION_INDEX", "1"}, {"WORLD_SIZE", "2"}, {"MASTER_ADDR", "job-0.svc"}}),
            "1/2 job-0.svc:7643");
  EXPECT_EQ(role_in({{"RANK", "0"}, {"WORLD_SIZE", "1"}}), "alone");
  EXPECT_THAT(refusal([] { role_in({{"RANK", "first"}, {"WORLD_SIZE", "2"}}); }), HasSubstr("RANK is \"first\""));
}

TEST(Variables, TellsLaunchesApartButNotTheirRanks) {
  using Variables = std::map<std::string, std::string>;
  const auto tells_apart = [](Variables variables, const std::string& name) {
    variables[name] = "0";
    const LaunchRole first = role_from(lookup_in(variables)).value();
    variables[name] = "1";
    const LaunchRole second = role_from(lookup_in(variables)).value();
    EXPECT_EQ(first.launch == second.launch, first.spare_ports == second.spare_ports);
    return first.launch != second.launch;
  };
  Variables variables = {
      {"SLURM_PROCID", "0"}, {"SLURM_STEP_NUM_TASKS", "2"}, {"SLURM_STEP_NUM_NODES", "1"}, {"SLURM_JOB_ID", "7"}};
  EXPECT_TRUE(tells_apart(variables, "SLURM_STEP_ID"));
  EXPECT_FALSE(tells_apart(variables, "SLURM_PROCID"));

  // A script that srun started makes its own ranks.
  variables.insert({{"RANK", "0"}, {"WORLD_SIZE", "2"}, {"MASTER_ADDR", "a"}, {"MASTER_PORT", "29500"}});
  EXPECT_TRUE(tells_apart(variables, "SLURM_STEP_ID"));
  EXPECT_TRUE(tells_apart(variables, "TORCHELASTIC_RUN_ID"));

  // Each machine's torchrun may be a step of its own, with its own id and name for the first machine.
  variables["SLURM_STEP_NUM_TASKS"] = "1";
  variables["TORCHELASTIC_USE_AGENT_STORE"] = "True";
  EXPECT_TRUE(tells_apart(variables, "MASTER_PORT"));
  for (const char* name : {"SLURM_STEP_ID", "TORCHELASTIC_RUN_ID", "MASTER_ADDR", "RANK"})
    EXPECT_FALSE(tells_apart(variables, name)) << name;
}

TEST(Variables, OfPaddle) {
  std::map<std::string, std::string> variables = {{"PADDLE_PSERVERS_IP_PORT_LIST", "10.0.0.1:81,10.0.0.2:82"},
                                                  {"PADDLE_TRAINERS_NUM", "3"},
                                                  {"TRAINING_ROLE", "TRAINER"},
                                                  {"PADDLE_TRAINER_ID", "1"},
                                                  {"POD_IP", "10.0.0.2"},
                                                  {"PADDLE_PORT", "82"}};
  EXPECT_EQ(role_in(variables), "3/5 10.0.0.1:81");
  variables["TRAINING_ROLE"] = "PSERVER";
  EXPECT_EQ(role_in(variables), "1/5 10.0.0.1:81");
  variables["PADDLE_PORT"] = "81";
  EXPECT_THAT(refusal([&] { role_in(variables); }), HasSubstr("this server is 10.0.0.2:81"));
  variables.erase("TRAINING_ROLE");
  EXPECT_THAT(refusal([&] { role_in(variables); }), HasSubstr("TRAINING_ROLE must be too"));
  variables.erase("PADDLE_PSERVERS_IP_PORT_LIST");
  EXPECT_EQ(role_in(variables), "alone");
}

}  // namespace
}  // namespace troupe::test
