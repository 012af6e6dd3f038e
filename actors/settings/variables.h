/* Environment variables as people type them: blanks around a value and letter case do not matter,
 * and an empty variable is an unset one. Each reader leaves its result alone if it is unset. */
#pragma once

#include "support/error.h"

bool zcoll_variable_is_set(const char *name);
zcoll_status_t zcoll_variable_text(const char *name, char *text, size_t capacity);
zcoll_status_t zcoll_variable_int(const char *name, int min, int max, int *value);
zcoll_status_t zcoll_variable_seconds(const char *name, double *seconds);

/* `words` ends with NULL; the result is an index. */
zcoll_status_t zcoll_variable_word(const char *name, const char *const *words, int *index);
