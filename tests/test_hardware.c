/* Reading caches and CPU quotas, from made-up /proc and /sys in the test's scratch folder. */
#include "actors/device/hardware.h"
#include "support/command.h"

#define V2_MOUNT "30 24 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"

static void put(command_t *command, const char *path, const char *text)
{
    command_run(command, 0, "mkdir -p \"$(dirname '%s')\" && printf %%s '%s' >'%s'", path, text,
                path);
}

static zcoll_quota_t quota_in(command_t *command, const char *cgroups)
{
    put(command, "proc/self/cgroup", cgroups);
    return zcoll_read_quota(command->folder);
}

static void without_the_files_nothing_is_known(void **state)
{
    const command_t *command = *state;
    assert_int_equal(zcoll_read_quota(command->folder).millicores, 0);
    const zcoll_caches_t caches = zcoll_read_caches(command->folder, 0);
    assert_int_equal(caches.own_kib + caches.shared_kib + caches.shared_cores, 0);
}

static void the_tightest_ancestor_counts_in_v2(void **state)
{
    command_t *command = *state;
    put(command, "proc/self/mountinfo", "22 1 8:1 / / rw - ext4 /dev/sda1 rw\n" V2_MOUNT);
    put(command, "sys/fs/cgroup/pod/cpu.max", "250000 100000\n");
    put(command, "sys/fs/cgroup/pod/free/cpu.max", "max 100000\n");
    put(command, "sys/fs/cgroup/pod/loose/cpu.max", "400000 100000\n");
    put(command, "sys/fs/cgroup/pod/a:b/cpu.max", "25000 50000\n");

    const zcoll_quota_t unlimited = quota_in(command, "0::/pod/free\n");
    const zcoll_quota_t loose = quota_in(command, "0::/pod/loose\n");
    const zcoll_quota_t tight = quota_in(command, "0::/pod/a:b\n");
    assert_int_equal(unlimited.millicores, 2500);
    assert_int_equal(loose.millicores, 2500);
    assert_int_equal(tight.millicores, 500);
    assert_true(unlimited.cgroup == loose.cgroup && loose.cgroup != tight.cgroup);
    assert_int_equal(quota_in(command, "0::/\n").millicores, 0);
}

static void a_cgroup_namespace_has_its_quota_at_the_top(void **state)
{
    command_t *command = *state;
    put(command, "proc/self/mountinfo", V2_MOUNT);
    put(command, "sys/fs/cgroup/cpu.max", "110000 100000\n");
    assert_int_equal(quota_in(command, "0::/\n").millicores, 1100);
    assert_int_equal(quota_in(command, "0::/../outside\n").millicores, 0);
}

static void v1_is_found_among_other_controllers_and_in_a_subtree(void **state)
{
    command_t *command = *state;
    put(command, "proc/self/mountinfo",
        V2_MOUNT "31 24 0:27 / /set rw - cgroup cgroup rw,cpuset\n"
                 "32 24 0:28 /docker/1 /cpu\\040time ro master:9 - cgroup cgroup rw,cpu,cpuacct\n");
    put(command, "set/cpu.cfs_quota_us", "1000\n");
    put(command, "set/cpu.cfs_period_us", "100000\n");
    put(command, "cpu time/cpu.cfs_quota_us", "300000\n");
    put(command, "cpu time/cpu.cfs_period_us", "100000\n");
    put(command, "cpu time/job/cpu.cfs_quota_us", "-1\n");
    put(command, "cpu time/job/cpu.cfs_period_us", "100000\n");
    assert_int_equal(
        quota_in(command, "5:cpuset:/\n4:cpu,cpuacct:/docker/1/job\n0::/\n").millicores, 3000);
    assert_int_equal(quota_in(command, "4:cpu,cpuacct:/docker/1\n").millicores, 3000);
    assert_int_equal(quota_in(command, "4:cpu,cpuacct:/docker/12\n").millicores, 0);
}

static void damaged_files_mean_no_quota(void **state)
{
    static const char *const limits[] = {"", "\n", "100000\n", "100000 0\n", "-5 100\n", "x y"};
    command_t *command = *state;
    put(command, "proc/self/mountinfo",
        "\n - cgroup2\n1 2 - cgroup\n1 2 3 \\0 \\000 - cgroup2 x\n" V2_MOUNT);
    for (size_t i = 0; i < sizeof limits / sizeof *limits; i++) {
        put(command, "sys/fs/cgroup/cpu.max", limits[i]);
        assert_int_equal(quota_in(command, "\n:\n0::/\n").millicores, 0);
    }
}

static void add_cache(command_t *command, int index, const char *level_type_size_map)
{
    command_run(command, 0,
                "d=sys/devices/system/cpu/cpu3/cache/index%d && mkdir -p $d && set -- %s && "
                "for f in level type size shared_cpu_map; do echo $1 >$d/$f; shift; done",
                index, level_type_size_map);
}

static void the_last_level_is_the_highest_that_holds_data(void **state)
{
    command_t *command = *state;
    add_cache(command, 0, "1 Data 48K 8");
    add_cache(command, 1, "2 Unified 2048K 0f");
    add_cache(command, 2, "2 Instruction 512K 8");
    zcoll_caches_t caches = zcoll_read_caches(command->folder, 3);
    assert_int_equal(caches.own_kib, 2048);
    assert_int_equal(caches.shared_kib, 2048);
    assert_int_equal(caches.shared_cores, 4);

    add_cache(command, 3, "3 Unified 32768K 000000ff,00000000,000000ff");
    caches = zcoll_read_caches(command->folder, 3);
    assert_int_equal(caches.own_kib, 2048);
    assert_int_equal(caches.shared_kib, 32768);
    assert_int_equal(caches.shared_cores, 16);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        command_test(without_the_files_nothing_is_known),
        command_test(the_tightest_ancestor_counts_in_v2),
        command_test(a_cgroup_namespace_has_its_quota_at_the_top),
        command_test(v1_is_found_among_other_controllers_and_in_a_subtree),
        command_test(damaged_files_mean_no_quota),
        command_test(the_last_level_is_the_highest_that_holds_data),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
