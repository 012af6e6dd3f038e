#include "clock.h"
#include "commands.h"
#include "status_local.h"
#include "status_report.h"
#include "status_text.h"

#include <poll.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { USUAL_ROWS = 16 };

static const char help[] =
    "Usage: zcoll status [OPTION]... [JOB]\n"
    "Show who is in a job, what each rank is doing, and who waits for whom.\n"
    "\n"
    "  -b, --broker HOST:PORT  the broker to ask (default ZCOLL_BROKER, else those of your\n"
    "                          `zcoll run` and `zcoll broker` commands on this host)\n"
    "  -a, --all               list every rank, set and task, however many\n"
    "      --json              print the whole record as JSON\n"
    "  -w, --watch             ask again and again; with --json, print a line each time\n"
    "      --interval S        seconds between those (default 1)\n"
    "      --timeout S         seconds to wait for a broker (default 5)\n"
    "\n"
    "A broker that is named needs its token: ZCOLL_TOKEN, else the file named by\n"
    "ZCOLL_TOKEN_FILE, else the user's token file.\n"
    "\n"
    "Example:\n"
    "  zcoll status --watch\n"
    "  zcoll status --broker head:7733 --json\n";

typedef struct {
    const char *broker, *job; /* either may be NULL */
    char token[ZCOLL_MAX_TOKEN + 1];
    bool json, watch;
    size_t rows;
    double interval, timeout;
} query_t;

/* Each answer is a broker's record with `broker` added, and `pid` for one that was found here. */
typedef struct {
    json_t *answers, *problems;
} survey_t;

static void ask(survey_t *survey, const query_t *query, const char *address, const char *token,
                pid_t pid)
{
    char *text;
    if (zcoll_broker_status(&text, address, token, query->job, query->timeout) != ZCOLL_OK) {
        json_array_append_new(survey->problems, json_string_nocheck(zcoll_last_error()));
        return;
    }
    json_t *answer = json_loads(text, 0, NULL);
    free(text);
    if (!answer)
        fail("out of memory");
    json_object_set_new(answer, "broker", json_string(address));
    if (pid > 0)
        json_object_set_new(answer, "pid", json_integer(pid));
    json_array_append_new(survey->answers, answer);
}

static void ask_local_brokers(survey_t *survey, const query_t *query)
{
    local_broker_t *found;
    const int count = local_find(&found, query->timeout);
    for (const local_broker_t *broker = found; broker < found + count; broker++) {
        if (broker->answered)
            ask(survey, query, broker->access.address, broker->access.token, broker->pid);
        else
            json_array_append_new(
                survey->problems,
                json_sprintf("zcoll (pid %d) does not answer; is it suspended?", broker->pid));
    }
    if (count == 0)
        json_array_append_new(survey->problems,
                              json_string("you have no `zcoll run` or `zcoll broker` on this host; "
                                          "name another broker with --broker or ZCOLL_BROKER"));
    free(found);
}

/* Adds the names of the jobs that the answer's list mentions to the keys of `names`. */
static void note_jobs(json_t *names, const json_t *answer, const char *list)
{
    json_t *item;
    for_each_item(item, json_object_get(answer, list))
        json_object_set_new(names, text_in(item, "job"), json_true());
}

/* A name may have several runs, as when a rank that was started by hand waits for a job of its
 * own. Returns how many there are. */
static int print_runs(const json_t *runs, const char *name, const query_t *query)
{
    int count = 0;
    const json_t *run;
    for_each_item(run, runs) {
        if (strcmp(text_in(run, "job"), name) == 0) {
            putchar('\n');
            report_job(run, query->rows);
            count++;
        }
    }
    return count;
}

static void print_answer(const json_t *answer, const query_t *query)
{
    static const char *const lists[] = {"jobs", "ended", "tasks", "metrics"};
    json_t *names = json_object();
    for (int i = 0; i < COUNT_OF(lists); i++)
        note_jobs(names, answer, lists[i]);
    const json_int_t pid = number_in(answer, "pid");
    const char *nothing = query->job ? ": no such job" : ": no job is running";
    print_line("broker %s%s%s", text_in(answer, "broker"),
               pid > 0 ? phrase(" (pid %d)", (int)pid).text : "",
               json_object_size(names) ? "" : nothing);
    for (void *at = json_object_iter(names); at; at = json_object_iter_next(names, at)) {
        const char *name = json_object_iter_key(at);
        if (!print_runs(json_object_get(answer, "jobs"), name, query) &&
            !print_runs(json_object_get(answer, "ended"), name, query)) {
            putchar('\n');
            print_line("job %s", name);
        }
        report_tasks(answer, name, query->rows);
        report_metrics(answer, name, query->rows);
    }
    json_decref(names);
}

/* One record for all brokers: their lists are joined, and each item says whose it is. */
static void print_json(const json_t *answers, const query_t *query)
{
    json_t *whole = json_pack("{s[] s[]}", "brokers", "jobs"), *answer, *list, *item;
    for_each_item(answer, answers) {
        json_t *broker = json_object();
        const char *key;
        json_object_foreach(answer, key, list)
        {
            if (!json_is_array(list)) {
                json_object_set(broker, key, list);
                continue;
            }
            for_each_item(item, list)
                json_object_set(item, "broker", json_object_get(answer, "broker"));
            if (json_array_extend(json_object_get(whole, key), list) != 0)
                json_object_set(whole, key, list);
        }
        json_object_del(broker, "type");
        json_array_append_new(json_object_get(whole, "brokers"), broker);
    }
    json_dumpf(whole, stdout, JSON_ENSURE_ASCII | (query->watch ? JSON_COMPACT : JSON_INDENT(2)));
    putchar('\n');
    json_decref(whole);
}

/* Returns whether any broker answered. */
static bool show_once(const query_t *query)
{
    survey_t survey = {json_array(), json_array()};
    if (query->broker)
        ask(&survey, query, query->broker, query->token, 0);
    else
        ask_local_brokers(&survey, query);

    const size_t count = json_array_size(survey.answers);
    if (query->json && (count > 0 || query->watch))
        print_json(survey.answers, query);
    else if (query->watch)
        fputs(isatty(STDOUT_FILENO) ? "\033[H\033[J" : "\n", stdout);
    for (size_t i = 0; !query->json && i < count; i++) {
        if (i > 0)
            putchar('\n');
        print_answer(json_array_get(survey.answers, i), query);
    }
    fflush(stdout);
    const json_t *problem;
    for_each_item(problem, survey.problems)
        complain("%s", json_string_value(problem));
    json_decref(survey.answers);
    json_decref(survey.problems);
    return count > 0;
}

static query_t read_query(int argc, char **argv)
{
    enum { JSON = 256, INTERVAL, TIMEOUT };
    static const struct option options[] = {
        {"broker", required_argument, NULL, 'b'},
        {"all", no_argument, NULL, 'a'},
        {"json", no_argument, NULL, JSON},
        {"watch", no_argument, NULL, 'w'},
        {"interval", required_argument, NULL, INTERVAL},
        {"timeout", required_argument, NULL, TIMEOUT},
        {"help", no_argument, NULL, 'h'},
        {0},
    };
    query_t query = {.rows = USUAL_ROWS, .interval = 1, .timeout = 5};
    for (int option; (option = next_option(argc, argv, "b:awh", options, help)) != -1;) {
        if (option == 'b')
            query.broker = optarg;
        else if (option == 'a')
            query.rows = INT32_MAX;
        else if (option == JSON)
            query.json = true;
        else if (option == 'w')
            query.watch = true;
        else if (option == INTERVAL)
            query.interval = parse_seconds("--interval", optarg);
        else
            query.timeout = parse_seconds("--timeout", optarg);
    }
    query.job = optind < argc ? argv[optind++] : NULL;
    refuse_operands(argc, argv);
    if (query.interval == 0 || query.timeout == 0)
        fail_usage("--interval and --timeout must be more than 0");
    return query;
}

/* As ranks read it: blanks around it, and the CR of a file from Windows, do not count. */
static const char *broker_from_environment(void)
{
    static char address[ZCOLL_MAX_NAME + 9];
    const char *value = getenv("ZCOLL_BROKER");
    return value && sscanf(value, " %263s", address) == 1 ? address : NULL;
}

int status_command(int argc, char **argv)
{
    query_t query = read_query(argc, argv);
    if (!query.broker)
        query.broker = broker_from_environment();
    if (query.broker && zcoll_token_from_env(query.token) != ZCOLL_OK)
        fail("%s", zcoll_last_error());

    for (;;) {
        const double next = now_seconds() + query.interval;
        const bool answered = show_once(&query);
        if (!query.watch || ferror(stdout))
            return answered ? EXIT_SUCCESS : EXIT_FAILURE;
        poll(NULL, 0, milliseconds_until(next));
    }
}
