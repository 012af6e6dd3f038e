#include "support/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static _Thread_local char last_error[ZCOLL_MAX_TEXT];

__attribute__((format(printf, 2, 0))) static void format_line(char line[ZCOLL_MAX_TEXT],
                                                              const char *format, va_list values)
{
    char text[ZCOLL_MAX_TEXT];
    const bool cut = vsnprintf(text, sizeof text, format, values) >= (int)sizeof text;
    size_t length = strlen(text);
    /* Half a UTF-8 character would make a scripted client's decoder fail. */
    while (cut && length > 0 && (unsigned char)text[length - 1] >= 0x80)
        length--;
    for (size_t i = 0; i < length; i++)
        line[i] = (char)((unsigned char)text[i] < ' ' || text[i] == 0x7f ? ' ' : text[i]);
    line[length] = '\0';
}

const zcoll_cause_t zcoll_no_memory = {ZCOLL_ESYSTEM, "out of memory"};

void zcoll_cause_set(zcoll_cause_t *cause, zcoll_status_t status, const char *format, ...)
{
    va_list values;
    va_start(values, format);
    format_line(cause->text, format, values);
    va_end(values);
    cause->status = status;
}

void zcoll_error_set(const char *format, ...)
{
    va_list values;
    va_start(values, format);
    format_line(last_error, format, values);
    va_end(values);
}

const char *zcoll_last_error(void)
{
    return last_error;
}

zcoll_cause_t zcoll_last_cause(zcoll_status_t status)
{
    zcoll_cause_t cause;
    zcoll_cause_set(&cause, status, "%s", last_error);
    return cause;
}

void zcoll_append(char *text, size_t capacity, const char *format, ...)
{
    const size_t used = strlen(text);
    va_list values;
    va_start(values, format);
    (void)vsnprintf(text + used, capacity - used, format, values);
    va_end(values);
}

void zcoll_warn(void (*log)(void *context, const char *line), void *context, const char *line)
{
    if (log)
        log(context, line);
    else
        (void)fprintf(stderr, "zcoll: %s\n", line);
}
