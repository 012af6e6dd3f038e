/* Reading a command line, and telling the user what went wrong. */
#pragma once

#include <getopt.h>
#include <stddef.h>
#include <stdnoreturn.h>

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))
#define FORMAT_FIRST __attribute__((format(printf, 1, 2)))

enum { EXIT_USAGE = 2 };

/* What messages begin with, such as "zcoll run". */
extern char command_name[32];

void complain(const char *format, ...) FORMAT_FIRST;
noreturn void fail(const char *format, ...) FORMAT_FIRST;
noreturn void fail_usage(const char *format, ...) FORMAT_FIRST;

/* calloc(), for memory that the program cannot do without. */
void *allocate(size_t count, size_t size);

/* getopt_long(), which exits after a bad option, or after printing `help` for the option 'h'. */
int next_option(int argc, char **argv, const char *letters, const struct option *options,
                const char *help);
void refuse_operands(int argc, char **argv);

/* Each exits with a message that names `option` and the value, unless the value is good. */
int parse_int(const char *option, const char *text, int least, int most);
double parse_seconds(const char *option, const char *text);
size_t parse_bytes(const char *option, const char *text);
int parse_choice(const char *option, const char *text, const char *const *names, int count);

/* A comma-separated list. Returns its length. */
int parse_ints(const char *option, const char *text, int least, int most, int *values,
               int capacity);
