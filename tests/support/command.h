/* Running shell commands from a test, in a scratch folder and with the built programs on PATH.
 * $TEST is the test's own program. Every wait is for an event, and fails the test if that never
 * comes. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#include <cmocka.h>
#include <jansson.h>

/* A test whose state is a command_t, good for one command after another. */
#define command_test(test) cmocka_unit_test_setup_teardown(test, command_setup, command_teardown)

#define COMMAND_FORMAT __attribute__((format(printf, 2, 3)))

typedef struct {
    int fd;
    char *text;
    size_t length;
} capture_t;

typedef struct {
    bool on_terminal; /* set before starting: all three streams are one terminal, read as `out` */
    pid_t pid;        /* of the shell, which leads a session; `exec` passes it to the program */
    capture_t out, err;
    capture_t lifeline; /* inherited by every descendant, so it ends when the last of them does */
    int input;
    char *folder;
} command_t;

int command_setup(void **state);
int command_teardown(void **state);

void command_start(command_t *command, const char *format, ...) COMMAND_FORMAT;
void command_type(command_t *command, const char *text);

/* Until stdout holds `text`. */
void command_await(command_t *command, const char *text);

/* Close stdin, and wait for the command and all that it started to end with this status, where
 * 128 + N stands for signal N. */
void command_finish(command_t *command, int status);

/* Start and finish. */
void command_run(command_t *command, int status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* The command's stdout, for the caller to json_decref(). */
json_t *command_json(const command_t *command);

/* Make an executable shell script in the scratch folder. */
void write_script(const char *name, const char *body);

int count_occurrences(const char *text, const char *part);

#define assert_contains(text, part)                                                                \
    do {                                                                                           \
        if (count_occurrences(text, part) == 0)                                                    \
            fail_msg("\"%s\" is not in:\n%.2000s", part, text);                                    \
    } while (0)
