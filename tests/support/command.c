#include "command.h"

#include <fcntl.h>
#include <ftw.h>
#include <poll.h>
#include <pty.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>
#include <utmp.h>

enum { PATIENCE_SECONDS = 120, READ_SIZE = 1 << 16, LIFELINE_FD = 9, MAX_LINE = 4096 };

static void close_fd(int *fd)
{
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
}

static void reset_capture(capture_t *capture, int fd)
{
    close_fd(&capture->fd);
    free(capture->text);
    *capture = (capture_t){.fd = fd, .text = calloc(1, 1)};
}

/* Whatever launched the tests must not look like a job to the programs that they run. */
static void isolate_environment(void)
{
    for (char **variable = environ; *variable;) {
        if (strncmp(*variable, "ZCOLL_", strlen("ZCOLL_")) != 0) {
            variable++;
            continue;
        }
        char *name = strndup(*variable, strcspn(*variable, "="));
        unsetenv(name);
        free(name);
        variable = environ;
    }
    setenv("ZCOLL_TOKEN", "token of the tests", 1);
    setenv("LC_ALL", "C", 1);
    setenv("TERM", "xterm", 1);
}

int command_setup(void **state)
{
    command_t *command = malloc(sizeof *command);
    *command = (command_t){.out.fd = -1, .err.fd = -1, .lifeline.fd = -1, .input = -1};
    *state = command;
    isolate_environment();
    char *self = realpath("/proc/self/exe", NULL);
    setenv("TEST", self, 1);
    free(self);
    command->folder = strdup("/tmp/zcoll-test-XXXXXX");
    return mkdtemp(command->folder) ? chdir(command->folder) : -1;
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *place)
{
    (void)info, (void)kind, (void)place;
    return remove(path);
}

int command_teardown(void **state)
{
    command_t *command = *state;
    if (command->pid > 0) {
        kill(-command->pid, SIGKILL);
        waitpid(command->pid, NULL, 0);
    }
    capture_t *captures[] = {&command->out, &command->err, &command->lifeline};
    for (int i = 0; i < 3; i++) {
        close_fd(&captures[i]->fd);
        free(captures[i]->text);
    }
    close_fd(&command->input);
    const int result = chdir("/") || nftw(command->folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
    free(command->folder);
    free(command);
    return result;
}

static void become_shell(const char *line, bool on_terminal, const int streams[3], int lifeline)
{
    if (on_terminal) {
        login_tty(streams[0]);
    } else {
        setsid();
        for (int fd = 0; fd < 3; fd++)
            dup2(streams[fd], fd);
    }
    dup2(lifeline, LIFELINE_FD);
    fcntl(LIFELINE_FD, F_SETFD, 0);
    for (int number = 1; number <= SIGTERM; number++)
        signal(number, SIG_DFL);
    execl("/bin/sh", "sh", "-c", "PATH=$0:$PATH; eval \"$1\"", ZCOLL_BIN_DIR, line, (char *)NULL);
    _exit(127);
}

/* Fills in the test's and the command's end of stdin, stdout and stderr. */
static void open_streams(bool on_terminal, int ours[3], int theirs[3])
{
    if (on_terminal) {
        assert_int_equal(openpty(&ours[1], &theirs[0], NULL, NULL, NULL), 0);
        fcntl(ours[1], F_SETFD, FD_CLOEXEC);
        ours[0] = fcntl(ours[1], F_DUPFD_CLOEXEC, 0);
        ours[2] = theirs[1] = theirs[2] = -1;
        return;
    }
    for (int fd = 0; fd < 3; fd++) {
        int ends[2];
        assert_int_equal(pipe2(ends, O_CLOEXEC), 0);
        ours[fd] = ends[fd == STDIN_FILENO];
        theirs[fd] = ends[fd != STDIN_FILENO];
    }
}

__attribute__((format(printf, 2, 0))) static void start(command_t *command, const char *format,
                                                        va_list arguments)
{
    char line[MAX_LINE];
    assert_in_range(vsnprintf(line, sizeof line, format, arguments), 1, sizeof line - 1);
    int ours[3], theirs[3], lifeline[2];
    open_streams(command->on_terminal, ours, theirs);
    assert_int_equal(pipe2(lifeline, O_CLOEXEC), 0);

    command->pid = fork();
    assert_true(command->pid >= 0);
    if (command->pid == 0)
        become_shell(line, command->on_terminal, theirs, lifeline[1]);
    for (int fd = 0; fd < 3; fd++)
        close_fd(&theirs[fd]);
    close(lifeline[1]);
    command->input = ours[0];
    reset_capture(&command->out, ours[1]);
    reset_capture(&command->err, ours[2]);
    reset_capture(&command->lifeline, lifeline[0]);
}

void command_start(command_t *command, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    start(command, format, arguments);
    va_end(arguments);
}

void command_type(command_t *command, const char *text)
{
    assert_int_equal(write(command->input, text, strlen(text)), strlen(text));
}

static void read_more(capture_t *capture)
{
    char *longer = realloc(capture->text, capture->length + READ_SIZE + 1);
    if (!longer)
        abort();
    capture->text = longer;
    const ssize_t length = read(capture->fd, capture->text + capture->length, READ_SIZE);
    if (length > 0)
        capture->length += (size_t)length;
    else
        close_fd(&capture->fd);
    capture->text[capture->length] = '\0';
}

/* False once every process has gone. */
static bool capture_more(command_t *command, time_t started, const char *awaited)
{
    capture_t *captures[] = {&command->out, &command->err, &command->lifeline};
    struct pollfd ready[3];
    for (int i = 0; i < 3; i++)
        ready[i] = (struct pollfd){.fd = captures[i]->fd, .events = POLLIN};
    if (ready[0].fd < 0 && ready[1].fd < 0 && ready[2].fd < 0)
        return false;

    const int seconds_left = PATIENCE_SECONDS - (int)(time(NULL) - started);
    if (seconds_left <= 0 || poll(ready, 3, seconds_left * 1000) == 0)
        fail_msg("waited in vain for %s\nstdout: %.400s\nstderr: %.400s", awaited,
                 command->out.text, command->err.text);
    for (int i = 0; i < 3; i++)
        if (ready[i].revents)
            read_more(captures[i]);
    return true;
}

void command_await(command_t *command, const char *text)
{
    const time_t started = time(NULL);
    while (!strstr(command->out.text, text))
        if (!capture_more(command, started, text))
            fail_msg("ended without \"%s\"\nstdout: %.400s\nstderr: %.400s", text,
                     command->out.text, command->err.text);
}

void command_finish(command_t *command, int status)
{
    close_fd(&command->input);
    const time_t started = time(NULL);
    while (capture_more(command, started, "every process to end"))
        ;
    int how;
    assert_int_equal(waitpid(command->pid, &how, 0), command->pid);
    command->pid = 0;
    const int actual = WIFSIGNALED(how) ? 128 + WTERMSIG(how) : WEXITSTATUS(how);
    if (actual != status) {
        fputs(command->err.text, stderr);
        fail_msg("exit status %d, not %d\nstdout: %.800s", actual, status, command->out.text);
    }
}

void command_run(command_t *command, int status, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    start(command, format, arguments);
    va_end(arguments);
    command_finish(command, status);
}

json_t *command_json(const command_t *command)
{
    json_error_t error;
    json_t *document = json_loads(command->out.text, 0, &error);
    if (!document)
        fail_msg("%s, in:\n%.800s", error.text, command->out.text);
    return document;
}

void write_script(const char *name, const char *body)
{
    const int fd = open(name, O_WRONLY | O_CREAT | O_TRUNC, S_IRWXU);
    assert_true(dprintf(fd, "#!/bin/sh\n%s\n", body) > 0);
    close(fd);
}

int count_occurrences(const char *text, const char *part)
{
    const char *end = text + strlen(text);
    int count = 0;
    for (; (text = memmem(text, (size_t)(end - text), part, strlen(part))); text += strlen(part))
        count++;
    return count;
}
