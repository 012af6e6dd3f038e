#include "arguments.h"

#include <ctype.h>
#include <errno.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_MESSAGE = 2048, MAX_SECONDS = 1000000 };

char command_name[32] = "zcoll";

/* One write, so that the messages of ranks that share a terminal do not mix. */
__attribute__((format(printf, 1, 0))) static void print_message(const char *format,
                                                                va_list arguments)
{
    char message[MAX_MESSAGE];
    vsnprintf(message, sizeof message, format, arguments);
    fprintf(stderr, "%s: %s\n", command_name, message);
}

void complain(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    print_message(format, arguments);
    va_end(arguments);
}

void fail(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    print_message(format, arguments);
    va_end(arguments);
    exit(EXIT_FAILURE);
}

static noreturn void exit_with_hint(void)
{
    fprintf(stderr, "Try '%s --help'.\n", command_name);
    exit(EXIT_USAGE);
}

void fail_usage(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    print_message(format, arguments);
    va_end(arguments);
    exit_with_hint();
}

void *allocate(size_t count, size_t size)
{
    void *memory = calloc(count ? count : 1, size);
    if (!memory)
        fail("out of memory for %zu items of %zu bytes", count, size);
    return memory;
}

int next_option(int argc, char **argv, const char *letters, const struct option *options,
                const char *help)
{
    char *typed_name = argv[0];
    argv[0] = command_name; /* which getopt quotes in its own messages */
    const int option = getopt_long(argc, argv, letters, options, NULL);
    argv[0] = typed_name;

    if (option == '?')
        exit_with_hint();
    if (option == 'h') {
        fputs(help, stdout);
        exit(EXIT_SUCCESS);
    }
    return option;
}

void refuse_operands(int argc, char **argv)
{
    if (optind < argc)
        fail_usage("unexpected argument '%s'", argv[optind]);
}

int parse_int(const char *option, const char *text, int least, int most)
{
    char *end;
    const long long value = strtoll(text, &end, 10);
    if (end == text || *end || value < least || value > most)
        fail_usage("%s: '%s' is not a whole number from %d to %d", option, text, least, most);
    return (int)value;
}

double parse_seconds(const char *option, const char *text)
{
    char *end;
    const double value = strtod(text, &end);
    if (end == text || *end || !(value >= 0 && value <= MAX_SECONDS))
        fail_usage("%s: '%s' is not a number of seconds from 0 to %d", option, text, MAX_SECONDS);
    return value;
}

size_t parse_bytes(const char *option, const char *text)
{
    static const char suffixes[] = "KMG";
    char *end;
    errno = 0;
    const unsigned long long value = strtoull(text, &end, 10);
    const char *suffix = *end ? strchr(suffixes, toupper((unsigned char)*end)) : NULL;
    const int shift = suffix ? 10 * (int)(suffix - suffixes + 1) : 0;

    if (!isdigit((unsigned char)text[0]) || end[suffix ? 1 : 0])
        fail_usage("%s: '%s' is not a size, such as 512, 4K, 16M or 1G", option, text);
    if (errno || value > (SIZE_MAX / 4) >> shift)
        fail_usage("%s: '%s' is too large", option, text);
    return (size_t)value << shift;
}

int parse_choice(const char *option, const char *text, const char *const *names, int count)
{
    char known[MAX_MESSAGE] = "";
    for (int i = 0; i < count; i++) {
        if (strcmp(text, names[i]) == 0)
            return i;
        const size_t used = strlen(known);
        snprintf(known + used, sizeof known - used, "%s%s", i ? ", " : "", names[i]);
    }
    fail_usage("%s: '%s' is not one of %s", option, text, known);
}

int parse_ints(const char *option, const char *text, int least, int most, int *values, int capacity)
{
    char *rest = strdupa(text);
    int count = 0;
    while (rest) {
        if (count == capacity)
            fail_usage("%s: more than %d values", option, capacity);
        values[count++] = parse_int(option, strsep(&rest, ","), least, most);
    }
    return count;
}
