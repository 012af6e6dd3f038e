#include "actors/settings/variables.h"

#include "support/basics.h"

#include <locale.h>
#include <strings.h>

enum { SHORT_VALUE = 64 };

static const char *value_of(const char *name, size_t *length)
{
    const char *value = getenv(name);
    return zcoll_trim(value ? value : "", length);
}

bool zcoll_variable_is_set(const char *name)
{
    size_t length;
    value_of(name, &length);
    return length > 0;
}

zcoll_status_t zcoll_variable_text(const char *name, char *text, size_t capacity)
{
    size_t length;
    const char *value = value_of(name, &length);
    if (length >= capacity)
        return zcoll_fail(ZCOLL_EINVAL, "%s is longer than %zu bytes", name, capacity - 1);
    if (length > 0) {
        memcpy(text, value, length);
        text[length] = '\0';
    }
    return ZCOLL_OK;
}

zcoll_status_t zcoll_variable_int(const char *name, int min, int max, int *value)
{
    char text[SHORT_VALUE] = "", *end;
    ZCOLL_TRY(zcoll_variable_text(name, text, sizeof text));
    if (!*text)
        return ZCOLL_OK;
    const long number = strtol(text, &end, 10);
    if (*end || number < min || number > max)
        return zcoll_fail(ZCOLL_EINVAL, "%s is \"%s\"; it must be a whole number from %d to %d",
                          name, text, min, max);
    *value = (int)number;
    return ZCOLL_OK;
}

zcoll_status_t zcoll_variable_seconds(const char *name, double *seconds)
{
    char text[SHORT_VALUE] = "", *end;
    ZCOLL_TRY(zcoll_variable_text(name, text, sizeof text));
    if (!*text)
        return ZCOLL_OK;
    /* Whatever locale the host has chosen. */
    const locale_t plain = newlocale(LC_ALL_MASK, "C", NULL);
    const double number = strtod_l(text, &end, plain);
    freelocale(plain);
    if ((*end && strcasecmp(end + strspn(end, " "), "s") != 0) || !(number > 0) || isinf(number))
        return zcoll_fail(ZCOLL_EINVAL, "%s is \"%s\"; it must be seconds above 0, such as 2.5",
                          name, text);
    *seconds = number;
    return ZCOLL_OK;
}

zcoll_status_t zcoll_variable_word(const char *name, const char *const *words, int *index)
{
    char text[SHORT_VALUE] = "", choices[SHORT_VALUE] = "";
    ZCOLL_TRY(zcoll_variable_text(name, text, sizeof text));
    for (int i = 0; words[i]; i++) {
        if (strcasecmp(text, words[i]) == 0) {
            *index = i;
            return ZCOLL_OK;
        }
        zcoll_append(choices, sizeof choices, "%s%s", i ? ", " : "", words[i]);
    }
    return *text
               ? zcoll_fail(ZCOLL_EINVAL, "%s is \"%s\"; it must be one of %s", name, text, choices)
               : ZCOLL_OK;
}
