#include "actors/settings/token.h"

#include "actors/settings/variables.h"
#include "messages/secrets.h"
#include "support/basics.h"

#include <errno.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

static zcoll_status_t read_token(char token[ZCOLL_MAX_TOKEN + 1], const char *path, bool private)
{
    FILE *file = fopen(path, "re");
    if (!file)
        return zcoll_fail(ZCOLL_EINVAL, "cannot read the token file %s: %s", path, strerror(errno));
    char content[4 * ZCOLL_MAX_TOKEN];
    struct stat status = {0};
    fstat(fileno(file), &status);
    const size_t size = fread(content, 1, sizeof content - 1, file);
    const int error = ferror(file) ? errno : 0;
    (void)fclose(file);
    content[size] = '\0';
    if (error)
        return zcoll_fail(ZCOLL_EINVAL, "cannot read the token file %s: %s", path, strerror(error));
    if (private && (status.st_mode & (S_IRWXG | S_IRWXO)))
        return zcoll_fail(ZCOLL_EINVAL, "other users may read the token file; run chmod 600 %s",
                          path);

    size_t length;
    const char *text = zcoll_trim(content, &length);
    if (strlen(content) != size || strcspn(text, "\r\n") < length || length > ZCOLL_MAX_TOKEN)
        return zcoll_fail(ZCOLL_EINVAL,
                          "the token file %s must hold one line of UTF-8 text, of at most %d bytes",
                          path, ZCOLL_MAX_TOKEN);
    if (length == 0)
        return zcoll_fail(ZCOLL_EINVAL, "the token file %s is empty", path);
    memcpy(token, text, length);
    token[length] = '\0';
    return ZCOLL_OK;
}

/* Ranks race to make it. Each writes a whole draft, and link() lets exactly one become the file. */
static zcoll_status_t create_token(const char *folder, const char *path)
{
    char token[ZCOLL_FRESH_TOKEN_LENGTH + 1], draft[PATH_MAX + 8] = "";
    ZCOLL_TRY(zcoll_random_text(token, ZCOLL_FRESH_TOKEN_LENGTH));
    zcoll_append(draft, sizeof draft, "%s.XXXXXX", path);
    mkdir(folder, S_IRWXU);
    const int file = mkstemp(draft);
    const bool made = file >= 0 && dprintf(file, "%s\n", token) > 0 && fsync(file) == 0 &&
                      (link(draft, path) == 0 || errno == EEXIST);
    const int error = errno;
    if (file >= 0) {
        close(file);
        unlink(draft);
    }
    return made ? ZCOLL_OK
                : zcoll_fail(ZCOLL_EINVAL,
                             "cannot create the token file %s: %s; set ZCOLL_TOKEN "
                             "or ZCOLL_TOKEN_FILE",
                             path, strerror(error));
}

zcoll_status_t zcoll_token_find(char token[ZCOLL_MAX_TOKEN + 1], char origin[ZCOLL_MAX_ORIGIN])
{
    char path[PATH_MAX] = "", folder[PATH_MAX - 16] = "";
    *token = *origin = '\0';
    if (getenv("ZCOLL_TOKEN")) {
        zcoll_append(origin, ZCOLL_MAX_ORIGIN, "ZCOLL_TOKEN");
        ZCOLL_TRY(zcoll_variable_text("ZCOLL_TOKEN", token, ZCOLL_MAX_TOKEN + 1));
        return *token ? ZCOLL_OK : zcoll_fail(ZCOLL_EINVAL, "ZCOLL_TOKEN is set but empty");
    }
    ZCOLL_TRY(zcoll_variable_text("ZCOLL_TOKEN_FILE", path, sizeof path));
    const bool per_user = !*path;
    if (per_user) {
        ZCOLL_TRY(zcoll_variable_text("HOME", folder, sizeof folder - 8));
        if (!*folder)
            return zcoll_fail(ZCOLL_EINVAL,
                              "there is no token: set ZCOLL_TOKEN, ZCOLL_TOKEN_FILE or HOME");
        zcoll_append(folder, sizeof folder, "/.zcoll");
        zcoll_append(path, sizeof path, "%s/token", folder);
        if (access(path, F_OK) != 0)
            ZCOLL_TRY(create_token(folder, path));
    }
    zcoll_append(origin, ZCOLL_MAX_ORIGIN, "the file %s%s", path,
                 per_user ? "" : " (ZCOLL_TOKEN_FILE)");
    return read_token(token, path, per_user);
}

zcoll_status_t zcoll_token_from_env(char token[ZCOLL_MAX_TOKEN + 1])
{
    char origin[ZCOLL_MAX_ORIGIN];
    return token ? zcoll_token_find(token, origin)
                 : zcoll_fail(ZCOLL_EINVAL, "the place for the token is NULL");
}
