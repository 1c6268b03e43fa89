#include "core/control_groups.hpp"

#include <map>

#include "tests/support/checks.hpp"

namespace troupe::test {
namespace {

class ControlGroups : public testing::Test {
 protected:
  void write(const std::map<std::string, std::string>& files) const {
    for (const auto& [name, text] : files) {
      std::filesystem::create_directories((root / name).parent_path());
      std::ignore = root.write(name, text + '\n');
    }
  }

  Scratch root;
};

constexpr const char* unified = "30 25 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate";

TEST_F(ControlGroups, OfAContainerWithVersion2) {
  EXPECT_EQ(cpu_quota(root.path()), std::nullopt);
  write({{"proc/self/cgroup", "0::/"},
         {"proc/self/mountinfo", unified},
         {"sys/fs/cgroup/cpu.max", "max 100000"},
         {"sys/fs/cgroup/memory.max", "max"}});
  EXPECT_EQ(cpu_quota(root.path()), std::nullopt);
  EXPECT_EQ(memory_quota(root.path()), std::nullopt);
  write({{"sys/fs/cgroup/cpu.max", "200000 100000"}, {"sys/fs/cgroup/memory.max", "8589934592"}});
  EXPECT_EQ(cpu_quota(root.path()), 2);
  EXPECT_EQ(memory_quota(root.path()), 8589934592);
}

TEST_F(ControlGroups, TheLowestOfTheGroupsAboveCounts) {
  write({{"proc/self/cgroup", "0::/pods/a:b/main"},
         {"proc/self/mountinfo", unified},
         {"sys/fs/cgroup/pods/cpu.max", "800000 100000"},
         {"sys/fs/cgroup/pods/a:b/cpu.max", "75000 50000"},
         {"sys/fs/cgroup/pods/a:b/main/cpu.max", "400000 100000"},
         {"sys/fs/cgroup/pods/other/cpu.max", "1000 100000"}});
  EXPECT_EQ(cpu_quota(root.path()), 1.5);
}

TEST_F(ControlGroups, OfAContainerWithVersion1ThatSeesOnlyItsOwnGroup) {
  write({{"proc/self/cgroup",
          "5:cpuset:/other\n4:memory:/docker/a\\x2db\n3:cpu,cpuacct:/docker/a\\x2db/inner\n1:name=systemd:/\n0::/"},
         {"proc/self/mountinfo",
          "31 30 0:27 / /sys/fs/cgroup/cpuset ro - cgroup cgroup rw,cpuset\n"
          "32 30 0:28 /docker/a\\134x2db /my\\040cpu ro master:9 - cgroup cgroup rw,cpu,cpuacct\n"
          "33 30 0:29 /docker/a\\134x2db /sys/fs/cgroup/memory ro - cgroup cgroup rw,memory\n"
          "34 30 0:30 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw"},
         {"my cpu/cpu.cfs_quota_us", "-1"},
         {"my cpu/cpu.cfs_period_us", "100000"},
         {"sys/fs/cgroup/memory/memory.limit_in_bytes", "1048576"}});
  EXPECT_EQ(cpu_quota(root.path()), std::nullopt);
  EXPECT_EQ(memory_quota(root.path()), 1048576);
  write({{"my cpu/cpu.cfs_quota_us", "300000"}});
  EXPECT_EQ(cpu_quota(root.path()), 3);
  write({{"my cpu/inner/cpu.cfs_quota_us", "50000"}, {"my cpu/inner/cpu.cfs_period_us", "100000"}});
  EXPECT_EQ(cpu_quota(root.path()), 0.5);
}

}  // namespace
}  // namespace troupe::test
