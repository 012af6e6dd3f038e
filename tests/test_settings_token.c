/* Where the token comes from. */
#include "tests/support/environment.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define IN_A_JOB "ZCOLL_RANK=1", "ZCOLL_SIZE=2", "ZCOLL_BROKER=head:7733"
#define write_literal(path, literal) write_file(path, literal, sizeof(literal) - 1)

static void write_file(const char *path, const char *bytes, size_t size)
{
    const int file = open(path, O_WRONLY | O_CREAT | O_TRUNC, 0600);
    assert_int_equal(write(file, bytes, size), size);
    close(file);
}

static mode_t mode_of(const char *path)
{
    struct stat status;
    assert_int_equal(stat(path, &status), 0);
    return status.st_mode & ALLPERMS;
}

static void the_variable_comes_before_the_named_file_and_that_before_the_users(void **state)
{
    (void)state;
    write_literal("named", "from the file");
    const zcoll_config_t *config =
        config_from(VARIABLES(IN_A_JOB, "ZCOLL_TOKEN=direct", "ZCOLL_TOKEN_FILE=named", "HOME=."));
    assert_string_equal(config->token, "direct");
    assert_string_equal(config->token_origin, "ZCOLL_TOKEN");
    config = config_from(VARIABLES(IN_A_JOB, "ZCOLL_TOKEN_FILE=named", "HOME=."));
    assert_string_equal(config->token, "from the file");
    assert_string_equal(config->token_origin, "the file named (ZCOLL_TOKEN_FILE)");
    assert_int_equal(access(".zcoll", F_OK), -1);
    config = config_from(VARIABLES(IN_A_JOB, "ZCOLL_TOKEN_FILE=", "HOME=."));
    assert_string_equal(config->token_origin, "the file ./.zcoll/token");
}

/* As after ZCOLL_TOKEN=$(cat FILE) on one host and ZCOLL_TOKEN_FILE=FILE on another. */
static void a_file_and_a_variable_give_the_same_token_however_it_was_saved(void **state)
{
    (void)state;
    static const char *const saved[] = {"sé cret", "sé cret\n", "sé cret\r\n", "\n  sé cret \n\n",
                                        "\xef\xbb\xbfsé cret\r\n"};
    for (size_t i = 0; i < sizeof saved / sizeof *saved; i++) {
        write_file("named", saved[i], strlen(saved[i]));
        assert_string_equal(config_from(VARIABLES(IN_A_JOB, "ZCOLL_TOKEN_FILE=named"))->token,
                            "sé cret");
        char variable[64];
        snprintf(variable, sizeof variable, "ZCOLL_TOKEN=%s", saved[i]);
        assert_string_equal(config_from(VARIABLES(IN_A_JOB, variable))->token, "sé cret");
    }
}

static void an_empty_token_is_refused(void **state)
{
    (void)state;
    assert_refused("ZCOLL_TOKEN is set but empty", VARIABLES(IN_A_JOB, "ZCOLL_TOKEN=", "HOME=."));
    assert_refused("ZCOLL_TOKEN is set but empty", VARIABLES(IN_A_JOB, "ZCOLL_TOKEN= \r"));
    write_literal("named", "\xef\xbb\xbf\r\n");
    assert_refused("the token file named is empty", VARIABLES(IN_A_JOB, "ZCOLL_TOKEN_FILE=named"));
    assert_refused("set ZCOLL_TOKEN, ZCOLL_TOKEN_FILE or HOME", VARIABLES(IN_A_JOB, "HOME="));
}

static void a_file_that_is_not_one_line_of_text_is_refused(void **state)
{
    (void)state;
    const char *const *variables = VARIABLES(IN_A_JOB, "ZCOLL_TOKEN_FILE=named");
    assert_refused("cannot read the token file named: No such file", variables);
    assert_refused("Is a directory", VARIABLES(IN_A_JOB, "ZCOLL_TOKEN_FILE=."));
    write_literal("named", "# our token\nsecret\n");
    assert_refused("must hold one line", variables);
    write_literal("named", "\xff\xfes\0e\0c\0r\0e\0t\0");
    assert_refused("must hold one line of UTF-8", variables);
}

static void a_long_token_is_refused_and_not_cut(void **state)
{
    (void)state;
    char variable[ZCOLL_MAX_TOKEN + 32];
    snprintf(variable, sizeof variable, "ZCOLL_TOKEN=%0*d", ZCOLL_MAX_TOKEN + 1, 7);
    assert_refused("ZCOLL_TOKEN is longer than 1024 bytes", VARIABLES(IN_A_JOB, variable));
    const char *const *variables = VARIABLES(IN_A_JOB, "ZCOLL_TOKEN_FILE=named");
    write_file("named", variable, ZCOLL_MAX_TOKEN + 1);
    assert_refused("at most 1024 bytes", variables);
    write_file("named", variable, ZCOLL_MAX_TOKEN);
    assert_int_equal(strlen(config_from(variables)->token), ZCOLL_MAX_TOKEN);
}

static void the_users_file_is_private_and_must_stay_so(void **state)
{
    (void)state;
    const mode_t mask = umask(0);
    assert_true(strlen(config_from(VARIABLES(IN_A_JOB, "HOME=."))->token) >= 32);
    umask(mask);
    assert_int_equal(mode_of(".zcoll"), 0700);
    assert_int_equal(mode_of(".zcoll/token"), 0600);
    chmod(".zcoll/token", 0644);
    assert_refused("run chmod 600 ./.zcoll/token", VARIABLES(IN_A_JOB, "HOME=."));
    /* Kubernetes mounts secrets with this mode. */
    assert_non_null(config_from(VARIABLES(IN_A_JOB, "ZCOLL_TOKEN_FILE=.zcoll/token"))->token);
}

static void a_home_that_cannot_hold_the_file_says_what_to_set(void **state)
{
    (void)state;
    assert_refused("cannot create the token file absent/.zcoll/token: No such file or directory; "
                   "set ZCOLL_TOKEN or ZCOLL_TOKEN_FILE",
                   VARIABLES(IN_A_JOB, "HOME=absent"));
}

typedef struct {
    pthread_t thread;
    pthread_barrier_t *start;
    zcoll_status_t status;
    char token[ZCOLL_MAX_TOKEN + 1];
} racer_t;

static void *race(void *argument)
{
    racer_t *racer = argument;
    pthread_barrier_wait(racer->start);
    racer->status = zcoll_token_from_env(racer->token);
    return NULL;
}

static void ranks_that_race_on_first_use_get_one_fresh_token(void **state)
{
    (void)state;
    enum { RACERS = 16, ROUNDS = 5 };
    set_environment(VARIABLES("HOME=."));
    pthread_barrier_t start;
    pthread_barrier_init(&start, NULL, RACERS);
    char previous[ZCOLL_MAX_TOKEN + 1] = "";
    for (int round = 0; round < ROUNDS; round++) {
        racer_t racers[RACERS];
        for (int i = 0; i < RACERS; i++) {
            racers[i].start = &start;
            assert_int_equal(pthread_create(&racers[i].thread, NULL, race, &racers[i]), 0);
        }
        for (int i = 0; i < RACERS; i++)
            pthread_join(racers[i].thread, NULL);
        for (int i = 0; i < RACERS; i++) {
            assert_int_equal(racers[i].status, ZCOLL_OK);
            assert_string_equal(racers[i].token, racers[0].token);
        }
        assert_string_not_equal(racers[0].token, previous);
        memcpy(previous, racers[0].token, sizeof previous);
        assert_int_equal(unlink(".zcoll/token"), 0);
        assert_int_equal(rmdir(".zcoll"), 0); /* so no draft was left in it */
    }
    pthread_barrier_destroy(&start);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        command_test(the_variable_comes_before_the_named_file_and_that_before_the_users),
        command_test(a_file_and_a_variable_give_the_same_token_however_it_was_saved),
        command_test(an_empty_token_is_refused),
        command_test(a_file_that_is_not_one_line_of_text_is_refused),
        command_test(a_long_token_is_refused_and_not_cut),
        command_test(the_users_file_is_private_and_must_stay_so),
        command_test(a_home_that_cannot_hold_the_file_says_what_to_set),
        command_test(ranks_that_race_on_first_use_get_one_fresh_token),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
