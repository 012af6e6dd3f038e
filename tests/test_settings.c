/* The ZCOLL_* variables, as people type them. */
#include "tests/support/environment.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define RANK_1_OF_2 "ZCOLL_RANK=1", "ZCOLL_SIZE=2"

static int port_of(const zcoll_config_t *config)
{
    return (int)strtol(strrchr(config->broker, ':') + 1, NULL, 10);
}

static void nothing_set_is_a_world_of_one_that_needs_no_token(void **state)
{
    (void)state;
    const zcoll_config_t *config = config_from(VARIABLES("HOME="));
    assert_int_equal(config->rank, 0);
    assert_int_equal(config->size, 1);
    assert_string_equal(config->job, "default");
    assert_null(config->broker);
    assert_null(config->interface);
    assert_int_equal(config->link, ZCOLL_LINK_AUTO);
    assert_int_equal(config->encrypt, ZCOLL_ENCRYPT_AUTO);
    assert_int_equal(config->last_port, 0);
}

static void blanks_and_letter_case_do_not_matter(void **state)
{
    (void)state;
    const zcoll_config_t *config = config_from(
        VARIABLES("ZCOLL_RANK= 010\r", "ZCOLL_SIZE=16384\n", "ZCOLL_BROKER= head:7733\r",
                  "ZCOLL_JOB=My job ", "ZCOLL_LINK=TCP ", "ZCOLL_ENCRYPT=\tOff",
                  "ZCOLL_INTERFACE=ib0\r", "ZCOLL_PEER_TIMEOUT=2.5 s"));
    assert_int_equal(config->rank, 10);
    assert_int_equal(config->size, ZCOLL_MAX_RANKS);
    assert_string_equal(config->broker, "head:7733");
    assert_false(config->embed_broker);
    assert_string_equal(config->job, "My job");
    assert_int_equal(config->link, ZCOLL_LINK_TCP);
    assert_int_equal(config->encrypt, ZCOLL_ENCRYPT_OFF);
    assert_string_equal(config->interface, "ib0");
    assert_true(config->peer_timeout == 2.5);
}

static void an_empty_variable_is_an_unset_one(void **state)
{
    (void)state;
    const zcoll_config_t *config =
        config_from(VARIABLES("ZCOLL_RANK=", "ZCOLL_SIZE= ", "ZCOLL_BROKER=", "ZCOLL_LEADER=",
                              "ZCOLL_JOB=", "ZCOLL_LINK=", "ZCOLL_ENCRYPT=", "ZCOLL_INTERFACE=",
                              "ZCOLL_PORTS=", "ZCOLL_PEER_TIMEOUT=", "TF_CONFIG="));
    assert_int_equal(config->size, 1);
    assert_string_equal(config->job, "default");
    assert_null(config->broker);
    assert_null(config->interface);
}

static void each_word_selects_its_value(void **state)
{
    (void)state;
    assert_int_equal(config_from(VARIABLES("ZCOLL_LINK=auto"))->link, ZCOLL_LINK_AUTO);
    assert_int_equal(config_from(VARIABLES("ZCOLL_LINK=shm"))->link, ZCOLL_LINK_SHM);
    assert_int_equal(config_from(VARIABLES("ZCOLL_LINK=zmq"))->link, ZCOLL_LINK_ZMQ);
    assert_int_equal(config_from(VARIABLES("ZCOLL_ENCRYPT=auto"))->encrypt, ZCOLL_ENCRYPT_AUTO);
    assert_int_equal(config_from(VARIABLES("ZCOLL_ENCRYPT=on"))->encrypt, ZCOLL_ENCRYPT_ON);
}

static void ports_are_a_range_or_one_port(void **state)
{
    (void)state;
    static const struct {
        const char *variable;
        int first, last;
    } cases[] = {{"ZCOLL_PORTS=20000-20099", 20000, 20099},
                 {"ZCOLL_PORTS=20000 - 20099", 20000, 20099},
                 {"ZCOLL_PORTS=1:65535", 1, 65535},
                 {"ZCOLL_PORTS=7000", 7000, 7000}};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        const zcoll_config_t *config = config_from(VARIABLES(cases[i].variable));
        assert_int_equal(config->first_port, cases[i].first);
        assert_int_equal(config->last_port, cases[i].last);
    }
}

static void a_bad_value_is_quoted_with_what_is_allowed(void **state)
{
    (void)state;
    static const struct {
        const char *name, *allowed, *values[8];
    } cases[] = {
        {"ZCOLL_LINK", "one of auto, shm, tcp, zmq", {"ib", "shm,tcp", "\"tcp\""}},
        {"ZCOLL_ENCRYPT", "one of auto, on, off", {"0", "false", "of"}},
        {"ZCOLL_PEER_TIMEOUT", "seconds above 0", {"0", "-1", "nan", "inf", "2,5", "500ms", "s"}},
        {"ZCOLL_PORTS", "a range", {"0-9", "9-8", "1-65536", "80-", "-80", "80,81", "1-2-3"}},
        {"ZCOLL_RANK", "a whole number from 0 to 1", {"2", "-1", "1.0", "4294967297", "$RANK"}},
        {"ZCOLL_SIZE", "a whole number from 1 to 16384", {"0", "16385", "2x", "1,024"}},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        for (const char *const *value = cases[i].values; *value; value++) {
            char variable[64], message[128];
            snprintf(variable, sizeof variable, "%s=%s", cases[i].name, *value);
            snprintf(message, sizeof message, "%s is \"%s\"; it must be %s", cases[i].name, *value,
                     cases[i].allowed);
            assert_refused(message, VARIABLES(RANK_1_OF_2, "ZCOLL_BROKER=head:1", variable));
        }
    }
}

static void a_long_name_is_refused_and_not_cut(void **state)
{
    (void)state;
    char job[ZCOLL_MAX_NAME + 16];
    snprintf(job, sizeof job, "ZCOLL_JOB=%0*d", ZCOLL_MAX_NAME, 7);
    assert_int_equal(strlen(config_from(VARIABLES(job))->job), ZCOLL_MAX_NAME);
    snprintf(job, sizeof job, "ZCOLL_JOB=%0*d", ZCOLL_MAX_NAME + 1, 7);
    assert_refused("ZCOLL_JOB is longer than 255 bytes", VARIABLES(job));
}

static void a_broker_is_a_host_and_a_port(void **state)
{
    (void)state;
    assert_non_null(config_from(VARIABLES(RANK_1_OF_2, "ZCOLL_BROKER=[fd00::1]:7733"))->broker);
    assert_non_null(config_from(VARIABLES(RANK_1_OF_2, "ZCOLL_BROKER=tcp://head:7733"))->broker);
    static const char *const cases[][2] = {
        {"ZCOLL_BROKER=head", "ZCOLL_BROKER: \"head\" has no port"},
        {"ZCOLL_BROKER=tcp://head", "has no port"},
        {"ZCOLL_BROKER=[::1]", "has no port"},
        {"ZCOLL_BROKER=[a]b]:7", "is not HOST:PORT"},
        {"ZCOLL_BROKER=head:", "a port from 0 to 65535"},
        {"ZCOLL_BROKER=head:65536", "a port from 0 to 65535"},
        {"ZCOLL_BROKER=fd00::1:7733", "[ADDRESS]:PORT for IPv6"},
        {"ZCOLL_BROKER=http://head:7733", "is not HOST:PORT"},
        {"ZCOLL_BROKER=head,spare:7733", "is not HOST:PORT"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        assert_refused(cases[i][1], VARIABLES(RANK_1_OF_2, cases[i][0]));
}

static void incomplete_variables_say_what_to_set(void **state)
{
    (void)state;
    assert_refused("ZCOLL_RANK is set but ZCOLL_SIZE is not", VARIABLES("ZCOLL_RANK=0"));
    assert_refused("ZCOLL_SIZE is set but ZCOLL_RANK is not", VARIABLES("ZCOLL_SIZE=2"));
    assert_refused("set ZCOLL_RANK and ZCOLL_SIZE", VARIABLES("ZCOLL_BROKER=head:7733"));
    assert_refused("set ZCOLL_RANK and ZCOLL_SIZE", VARIABLES("ZCOLL_LEADER=head"));
    assert_refused("set ZCOLL_LEADER to rank 0's host, or ZCOLL_BROKER", VARIABLES(RANK_1_OF_2));
}

static void rank_0_embeds_the_broker_unless_one_is_named(void **state)
{
    (void)state;
    assert_true(
        config_from(VARIABLES("ZCOLL_RANK=0", "ZCOLL_SIZE=2", "ZCOLL_LEADER=a"))->embed_broker);
    assert_false(config_from(VARIABLES(RANK_1_OF_2, "ZCOLL_LEADER=a"))->embed_broker);
    const zcoll_config_t *config = config_from(
        VARIABLES("ZCOLL_RANK=0", "ZCOLL_SIZE=2", "ZCOLL_LEADER=a", "ZCOLL_BROKER=b:1"));
    assert_false(config->embed_broker);
    assert_string_equal(config->broker, "b:1");
}

static void a_leader_is_a_host_with_or_without_a_port(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"ZCOLL_LEADER=head:7000", "head:7000"},   {"ZCOLL_LEADER=head", "head:9"},
        {"ZCOLL_LEADER=tcp://head", "head:9"},     {"ZCOLL_LEADER=fd00::1", "[fd00::1]:9"},
        {"ZCOLL_LEADER=[fd00::1]", "[fd00::1]:9"}, {"ZCOLL_LEADER=[::1]:7000", "[::1]:7000"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        assert_string_equal(
            config_from(VARIABLES(RANK_1_OF_2, "ZCOLL_PORTS=9", cases[i][0]))->broker, cases[i][1]);
    assert_refused("ZCOLL_LEADER: \"10.0.0.1 10.1.0.1\" is not HOST:PORT",
                   VARIABLES(RANK_1_OF_2, "ZCOLL_LEADER=10.0.0.1 10.1.0.1"));
    assert_refused("ZCOLL_LEADER: \"head:ssh\"", VARIABLES(RANK_1_OF_2, "ZCOLL_LEADER=head:ssh"));
}

static void a_leaders_port_follows_the_job_and_keeps_to_the_range(void **state)
{
    (void)state;
    int previous = 0;
    for (int i = 0; i < 20; i++) {
        char job[32];
        snprintf(job, sizeof job, "ZCOLL_JOB=%d", i);
        const int port = port_of(config_from(VARIABLES(RANK_1_OF_2, "ZCOLL_LEADER=a", job)));
        assert_in_range(port, 20000, 28999);
        assert_int_not_equal(port, previous);
        previous = port;
        const zcoll_config_t *config =
            config_from(VARIABLES(RANK_1_OF_2, "ZCOLL_LEADER=a", "ZCOLL_PORTS=7000-7009", job));
        assert_in_range(port_of(config), 7005, 7009);
    }
}

static void the_link_settings_can_be_read_without_the_job(void **state)
{
    (void)state;
    set_environment(VARIABLES("ZCOLL_LINK=tcp", "ZCOLL_RANK=7", "ZCOLL_BROKER=head", "HOME="));
    zcoll_config_t *config;
    assert_int_equal(zcoll_config_links_from_env(&config), ZCOLL_OK);
    assert_int_equal(config->link, ZCOLL_LINK_TCP);
    assert_null(config->broker);
    zcoll_config_destroy(&config);
}

static void a_config_in_code_ignores_the_environment(void **state)
{
    (void)state;
    set_environment(VARIABLES("ZCOLL_LINK=bad", "ZCOLL_RANK=7", "TF_CONFIG={", "ZCOLL_TOKEN="));
    zcoll_device_t *device;
    assert_int_equal(zcoll_device_new(&device, NULL), ZCOLL_EINVAL);
    assert_int_equal(zcoll_device_new(&device, &(zcoll_config_t){0}), ZCOLL_OK);
    assert_int_equal(zcoll_size(zcoll_world(device)), 1);
    zcoll_device_destroy(&device);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(nothing_set_is_a_world_of_one_that_needs_no_token),
        cmocka_unit_test(blanks_and_letter_case_do_not_matter),
        cmocka_unit_test(an_empty_variable_is_an_unset_one),
        cmocka_unit_test(each_word_selects_its_value),
        cmocka_unit_test(ports_are_a_range_or_one_port),
        cmocka_unit_test(a_bad_value_is_quoted_with_what_is_allowed),
        cmocka_unit_test(a_long_name_is_refused_and_not_cut),
        cmocka_unit_test(a_broker_is_a_host_and_a_port),
        cmocka_unit_test(incomplete_variables_say_what_to_set),
        cmocka_unit_test(rank_0_embeds_the_broker_unless_one_is_named),
        cmocka_unit_test(a_leader_is_a_host_with_or_without_a_port),
        cmocka_unit_test(a_leaders_port_follows_the_job_and_keeps_to_the_range),
        cmocka_unit_test(the_link_settings_can_be_read_without_the_job),
        cmocka_unit_test(a_config_in_code_ignores_the_environment),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
