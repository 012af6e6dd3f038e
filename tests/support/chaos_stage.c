#include "tests/support/chaos_stage.h"

#include "tests/support/job.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum { PARTING_PATIENCE_SECONDS = 60 };

static const char broker_address[] = "10.77.0.1:7733", token[] = "a token for chaos";

/* Each process sees these as empty, and must leave them so. */
static const char *const watched_folders[] = {"/tmp", "/dev/shm"};
static const char litter[] = "/run/litter";

void stage_note(chaos_stage_t *stage, const char *format, ...)
{
    char *line = stage->history[stage->event_count++ % CHAOS_HISTORY];
    const int used = sprintf(line, "%8.3f s: ", zcoll_now() - stage->began);
    va_list values;
    va_start(values, format);
    vsnprintf(line + used, sizeof *stage->history - (size_t)used, format, values);
    va_end(values);
}

static void join_namespace(int host, const char *kind)
{
    char path[32];
    snprintf(path, sizeof path, "/run/hosts/%c.%s", 'a' + host, kind);
    const int fd = open(path, O_RDONLY | O_CLOEXEC);
    expect(setns(fd, 0) == 0);
    close(fd);
}

/* Returns 0 in the child, which is on the host. */
static pid_t fork_on(int host)
{
    const pid_t child = job_fork();
    if (child > 0)
        return child;
    alarm(0);
    join_namespace(host, "net");
    join_namespace(host, "uts");
    expect(unshare(CLONE_NEWNS) == 0 && chdir(litter) == 0 && setenv("HOME", litter, 1) == 0);
    for (size_t i = 0; i < ZCOLL_COUNT(watched_folders); i++)
        expect(mount(litter, watched_folders[i], NULL, MS_BIND, NULL) == 0);
    return 0;
}

void stage_start_broker(chaos_stage_t *stage)
{
    stage_note(stage, "start the broker");
    stage->broker = (chaos_process_t){.pid = fork_on(CHAOS_BROKER_HOST)};
    if (stage->broker.pid > 0)
        return;
    zcoll_broker_t *broker;
    expect_ok(zcoll_broker_new(&broker, broker_address, token));
    while (!stage->ledger->finish)
        usleep(10000);
    zcoll_broker_destroy(&broker);
    exit(EXIT_SUCCESS);
}

void stage_start_rank(chaos_stage_t *stage, int slot, int host, bool as_newcomer)
{
    chaos_process_t *process = &stage->ranks[slot];
    const zcoll_config_t config = {.broker = broker_address,
                                   .token = token,
                                   .rank = as_newcomer ? 0 : slot,
                                   .size = as_newcomer ? 0 : CHAOS_RANKS,
                                   .restarts = as_newcomer ? 0 : process->restarts,
                                   .link = stage->plan->link,
                                   .peer_timeout = stage->plan->peer_timeout,
                                   .elastic = true,
                                   .min_size = stage->plan->min_size,
                                   .max_size = CHAOS_RANKS};
    memset(&stage->ledger->slots[slot], 0, sizeof(chaos_slot_t));
    *process = (chaos_process_t){fork_on(host), host, process->restarts + 1, false};
    if (process->pid == 0) {
        chaos_rank(stage->ledger, slot, config);
        exit(EXIT_SUCCESS);
    }
    stage_note(stage, "start pid %d on %c, as %s", process->pid, 'a' + host,
               as_newcomer ? "a newcomer" : "a rank");
}

static const char *name_of(const chaos_stage_t *stage, const chaos_process_t *process)
{
    static char name[24];
    snprintf(name, sizeof name, "pid %d", process->pid);
    return process == &stage->broker ? "the broker" : name;
}

static void fail_for_exit(chaos_stage_t *stage, pid_t pid, int status)
{
    char why[80];
    snprintf(why, sizeof why, "pid %d ended with wait status %#x", pid, (unsigned)status);
    for (int slot = 0; slot <= CHAOS_RANKS; slot++) {
        chaos_process_t *process = slot < CHAOS_RANKS ? &stage->ranks[slot] : &stage->broker;
        process->pid = process->pid == pid ? 0 : process->pid;
    }
    stage_fail(stage, why);
}

void stage_kill(chaos_stage_t *stage, chaos_process_t *process)
{
    stage_note(stage, "kill %s", name_of(stage, process));
    int status = 0;
    kill(process->pid, SIGKILL);
    waitpid(process->pid, &status, 0);
    if (!WIFSIGNALED(status) || WTERMSIG(status) != SIGKILL)
        fail_for_exit(stage, process->pid, status);
    process->pid = 0;
    process->stopped = false;
}

void stage_set_stopped(chaos_stage_t *stage, chaos_process_t *process, bool stopped)
{
    stage_note(stage, "%s %s", stopped ? "stop" : "resume", name_of(stage, process));
    kill(process->pid, stopped ? SIGSTOP : SIGCONT);
    process->stopped = stopped;
}

void stage_set_cut_off(chaos_stage_t *stage, int host, bool cut_off)
{
    stage_note(stage, "%s host %c", cut_off ? "cut off" : "reconnect", 'a' + host);
    command_run(stage->network->shell, 0, "ip link set to-%c %s", 'a' + host,
                cut_off ? "nomaster" : "master switch");
    stage->cut_off[host] = cut_off;
}

void stage_set_severed(chaos_stage_t *stage, bool severed)
{
    stage_note(stage, "%s hosts b and c", severed ? "sever" : "rejoin");
    for (int host = 'b'; host <= 'c'; host++)
        if (!stage->cut_off[host - 'a']) /* leaving the switch has reset its port */
            command_run(stage->network->shell, 0, "ip link set to-%c type bridge_slave isolated %s",
                        host, severed ? "on" : "off");
    stage->severed = severed;
}

static void print_evidence(chaos_stage_t *stage)
{
    for (int i = MAX(stage->event_count - CHAOS_HISTORY, 0); i < stage->event_count; i++)
        fprintf(stderr, "%s\n", stage->history[i % CHAOS_HISTORY]);
    for (int i = 0; i < CHAOS_RANKS; i++) {
        const chaos_slot_t *slot = &stage->ledger->slots[i];
        fprintf(stderr, "pid %d on %c: step %ld in generation %d of %d%s; last error: %.399s\n",
                stage->ranks[i].pid, 'a' + stage->ranks[i].host, (long)slot->step,
                (int)slot->generation, (int)slot->size, slot->regrouping ? ", regrouping" : "",
                slot->last_error);
    }
    command_run(stage->network->shell, 0,
                "ZCOLL_TOKEN='%s' \"$HOSTS\" on a zcoll status -b %s --timeout 2 2>&1 || :", token,
                broker_address);
    fputs(stage->network->shell->out.text, stderr);
}

void stage_fail(chaos_stage_t *stage, const char *why)
{
    stage_note(stage, "%s", why);
    print_evidence(stage);
    for (int slot = 0; slot <= CHAOS_RANKS; slot++) {
        const pid_t pid = slot < CHAOS_RANKS ? stage->ranks[slot].pid : stage->broker.pid;
        if (pid > 0 && kill(pid, SIGKILL) == 0)
            waitpid(pid, NULL, 0);
    }
    fail_msg("seed %u, link %d: %s", stage->plan->seed, (int)stage->plan->link, why);
}

void stage_check(chaos_stage_t *stage)
{
    int status;
    const pid_t ended = waitpid(-1, &status, WNOHANG);
    if (ended > 0)
        fail_for_exit(stage, ended, status);
}

/* A host that was cut off would otherwise take a second to ask for its neighbours again. */
static void hasten_address_lookups(network_t *network)
{
    for (int host = 0; host < CHAOS_HOSTS; host++)
        run_on(network, (char)('a' + host), "ip ntable change name arp_cache dev eth0 retrans 50");
}

void stage_open(chaos_stage_t *stage, void **state, const chaos_plan_t *plan)
{
    *stage = (chaos_stage_t){.plan = plan, .network = network_open(state), .began = zcoll_now()};
    hasten_address_lookups(stage->network);
    command_run(stage->network->shell, 0, "mkdir %s", litter);
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    stage->ledger = mmap(NULL, sizeof *stage->ledger, PROT_READ | PROT_WRITE,
                         MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    assert_true(stage->ledger != MAP_FAILED);
    stage_start_broker(stage);
}

static void await_exit(chaos_stage_t *stage, chaos_process_t *process, double deadline)
{
    int status;
    while (waitpid(process->pid, &status, WNOHANG) == 0) {
        if (zcoll_now() > deadline)
            stage_fail(stage, "a process does not finish");
        usleep(1000);
    }
    if (status != 0)
        fail_for_exit(stage, process->pid, status);
    process->pid = 0;
}

void stage_close(chaos_stage_t *stage)
{
    stage_note(stage, "finish");
    stage->ledger->finish = true;
    const double deadline = zcoll_now() + PARTING_PATIENCE_SECONDS;
    for (int slot = 0; slot < CHAOS_RANKS; slot++)
        await_exit(stage, &stage->ranks[slot], deadline);
    await_exit(stage, &stage->broker, deadline);
    const char *flaw = chaos_ledger_flaw(stage->ledger);
    if (flaw)
        stage_fail(stage, flaw);
    if (waitpid(-1, NULL, WNOHANG) != -1 || errno != ECHILD)
        stage_fail(stage, "an orphan is left");
    command_run(stage->network->shell, 0, "ls -A %s", litter);
    assert_string_equal(stage->network->shell->out.text, "");
    munmap(stage->ledger, sizeof *stage->ledger);
}
