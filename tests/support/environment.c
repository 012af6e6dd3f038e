#include "tests/support/environment.h"

#include <stdlib.h>
#include <string.h>

void set_environment(const char *const *variables)
{
    clearenv();
    bool about_token = false;
    for (; *variables; variables++) {
        const size_t name_length = strcspn(*variables, "=");
        char *name = strndup(*variables, name_length);
        assert_int_equal(setenv(name, *variables + name_length + 1, 1), 0);
        about_token |= strstr(name, "TOKEN") || strcmp(name, "HOME") == 0;
        free(name);
    }
    if (!about_token)
        setenv("ZCOLL_TOKEN", "token of the tests", 1);
}

const zcoll_config_t *config_from(const char *const *variables)
{
    static zcoll_config_t *config;
    zcoll_config_destroy(&config);
    set_environment(variables);
    if (zcoll_config_from_env(&config) != ZCOLL_OK)
        fail_msg("%s", zcoll_last_error());
    return config;
}

void assert_refused(const char *message, const char *const *variables)
{
    set_environment(variables);
    zcoll_config_t *config;
    if (zcoll_config_from_env(&config) != ZCOLL_EINVAL)
        fail_msg("not refused with \"%s\": %s ...", message, variables[0]);
    assert_null(config);
    assert_contains(zcoll_last_error(), message);
}
