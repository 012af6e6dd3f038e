/* The report on a job's world: what is wrong first, then members and sets. */
#include "status_report.h"
#include "status_text.h"

#include <string.h>

/* Heartbeats are well under this apart. */
enum { NOTABLE_SILENCE_MS = 2000 };

static phrase_t set_label(const json_t *job, json_int_t channel)
{
    if (channel == 0)
        return phrase("the world");
    const json_t *set;
    for_each_item(set, json_object_get(job, "sets"))
        if (number_in(set, "channel") == channel)
            return *text_in(set, "name") ? phrase("set \"%s\"", text_in(set, "name"))
                                         : phrase("set %s", value_in(set, "id").text);
    return phrase("a removed set");
}

static void gather(ranks_t *ranks, const json_t *items, const char *key)
{
    *ranks = (ranks_t){0};
    const json_t *item;
    for_each_item(item, items)
        ranks_add(ranks, number_in(item, key));
}

/* ---- Who waits for whom ---- */

static phrase_t stalled_call(const json_t *job, const json_t *stall)
{
    return phrase("%s %s on %s", text_in(stall, "call"), value_in(stall, "sequence").text,
                  set_label(job, number_in(stall, "channel")).text);
}

/* In a ring each rank waits for its neighbour, so those who wait for nobody are the ones to name.
 */
static void find_holders(ranks_t *holders, const json_t *stalls, const ranks_t *waiters)
{
    *holders = (ranks_t){0};
    const json_t *stall;
    for_each_item(stall, stalls)
        if (!ranks_hold(waiters, number_in(stall, "waits_for")))
            ranks_add(holders, number_in(stall, "waits_for"));
}

/* Adds those who hold others up to `notable`. */
static void print_stalls(const json_t *job, size_t limit, ranks_t *notable)
{
    json_t *calls = group_by(json_object_get(job, "stalls"), stalled_call, job), *stalls;
    const char *call;
    size_t count = 0;
    json_object_foreach(calls, call, stalls)
    {
        ranks_t waiters, holders;
        gather(&waiters, stalls, "rank");
        find_holders(&holders, stalls, &waiters);
        if (count++ == limit) {
            print_line("  waiting: in %zu more calls", json_object_size(calls) - limit);
            break;
        }
        print_line("  waiting: %s for %s, in %s", ranks_named(&waiters).text,
                   holders.count ? ranks_named(&holders).text : "each other", call);
        for (int rank = 0; rank < ZCOLL_MAX_RANKS; rank++)
            if (holders.holds[rank])
                ranks_add(notable, rank);
    }
    json_decref(calls);
}

static phrase_t awaited_by(const json_t *job, json_int_t rank)
{
    ranks_t awaited = {0};
    const json_t *stall;
    for_each_item(stall, json_object_get(job, "stalls"))
        if (number_in(stall, "rank") == rank)
            ranks_add(&awaited, number_in(stall, "waits_for"));
    return ranks_listed(&awaited);
}

/* ---- Members ---- */

/* "" for a member with which nothing is amiss. */
static phrase_t trouble_of(const json_t *member)
{
    if (*text_in(member, "how"))
        return phrase("%s", text_in(member, "how"));
    if (json_is_false(json_object_get(member, "present")))
        return phrase("has not joined");
    if (flag_in(member, "debugged"))
        return phrase("under a debugger");
    if (number_in(member, "silent_ms") >= NOTABLE_SILENCE_MS)
        return phrase("silent for %.0f s", (double)number_in(member, "silent_ms") / 1000);
    return phrase("%s", "");
}

static phrase_t state_of(const json_t *job, const json_t *member)
{
    const phrase_t trouble = trouble_of(member);
    if (*text_in(member, "how") || json_is_false(json_object_get(member, "present")))
        return trouble;
    phrase_t doing = phrase("no call yet");
    if (flag_in(member, "ready"))
        doing = phrase("regrouping");
    else if (*text_in(member, "call"))
        doing =
            phrase("%s %s", flag_in(member, "in_call") ? "in" : "after", text_in(member, "call"));
    if (!flag_in(member, "ready") && number_in(member, "channel") > 0)
        doing = phrase("%s on %s", doing.text, set_label(job, number_in(member, "channel")).text);
    return *trouble.text ? phrase("%s, %s", trouble.text, doing.text) : doing;
}

static phrase_t links_of(const json_t *member)
{
    static const char *const kinds[] = {"shm", "tcp", "zmq"};
    phrase_t links = {""};
    for (int i = 0; i < COUNT_OF(kinds); i++) {
        ranks_t peers;
        ranks_read(&peers, json_object_get(member, phrase("%s_links", kinds[i]).text));
        if (peers.count > 0)
            links = phrase("%s%s%s %s", links.text, *links.text ? "; " : "", kinds[i],
                           ranks_listed(&peers).text);
    }
    return links;
}

static const char *role_of(const json_t *member)
{
    const char *role = text_in(member, "role");
    return *role || number_in(member, "pid") < 0 ? role : zcoll_role_name(ZCOLL_WORKER);
}

static void add_member(json_t *rows, const json_t *job, const json_t *member)
{
    const json_int_t rank = number_in(member, "rank"), share = number_in(member, "waiting_percent");
    table_add(rows, rank < 0 ? "new" : value_in(member, "rank").text, role_of(member),
              text_in(member, "host"), value_in(member, "pid").text, value_in(member, "calls").text,
              share < 0 ? "" : phrase("%d%%", (int)share).text, links_of(member).text,
              awaited_by(job, rank).text, state_of(job, member).text, NULL);
}

/* Of a large job: those who hold it up, then those in trouble. */
static void print_members(const json_t *job, size_t limit, const ranks_t *notable)
{
    const json_t *members = json_object_get(job, "members"), *member;
    const bool few = json_array_size(members) <= limit;
    json_t *rows = json_array();
    table_add(rows, "RANK", "ROLE", "HOST", "PID", "CALLS", "WAITING", "LINKS", "WAITS FOR",
              "STATE", NULL);
    for_each_item(member, members)
        if (few || ranks_hold(notable, number_in(member, "rank")))
            add_member(rows, job, member);
    for_each_item(member, members)
        if (!few && !ranks_hold(notable, number_in(member, "rank")) && *trouble_of(member).text)
            add_member(rows, job, member);
    for_each_item(member, json_object_get(job, "newcomers"))
        add_member(rows, job, member);
    print_table(rows, few ? limit + json_array_size(json_object_get(job, "newcomers")) : limit);
}

static phrase_t host_of(const json_t *job, const json_t *member)
{
    (void)job;
    return phrase("%s", *text_in(member, "host") ? text_in(member, "host") : "unknown");
}

static void print_groups(const json_t *job, const char *heading, key_maker_t *key_of, size_t limit)
{
    json_t *groups = group_by(json_object_get(job, "members"), key_of, job), *group;
    json_t *rows = json_array();
    table_add(rows, heading, "COUNT", "RANKS", NULL);
    const char *key;
    json_object_foreach(groups, key, group)
    {
        ranks_t ranks;
        gather(&ranks, group, "rank");
        table_add(rows, key, phrase("%d", ranks.count).text, ranks_listed(&ranks).text, NULL);
    }
    json_decref(groups);
    print_table(rows, limit);
}

static void print_sets(const json_t *job, size_t limit)
{
    json_t *rows = json_array();
    table_add(rows, "SET", "NAME", "RANKS", "FAILURE", NULL);
    const json_t *set;
    for_each_item(set, json_object_get(job, "sets")) {
        ranks_t ranks;
        ranks_read(&ranks, json_object_get(set, "ranks"));
        const char *failure = text_in(set, "failure");
        const bool shown = *failure && strcmp(failure, text_in(job, "last_failure")) == 0;
        table_add(rows, value_in(set, "id").text,
                  number_in(set, "channel") == 0 ? "(world)" : text_in(set, "name"),
                  ranks_listed(&ranks).text, shown ? "the last failure" : failure, NULL);
    }
    print_table(rows, limit);
}

static void print_heading(const json_t *job)
{
    const json_t *members = json_object_get(job, "members"), *member;
    int present = 0;
    for_each_item(member, members)
        present += flag_in(member, "present");
    const char *stage = flag_in(job, "formed") ? "" : ", forming";
    print_line("job %s: %d of %zu ranks present%s%s%s", text_in(job, "job"), present,
               json_array_size(members), flag_in(job, "ended") ? ", ended" : stage,
               flag_in(job, "elastic") ? ", elastic" : "",
               number_in(job, "generation") > 0
                   ? phrase(", generation %s", value_in(job, "generation").text).text
                   : "");
    if (*text_in(job, "last_failure"))
        print_line("  last failure: %s", text_in(job, "last_failure"));
    if (*text_in(job, "regrouping"))
        print_line("  regrouping: %s", text_in(job, "regrouping"));
    if (number_in(job, "slowest") >= 0)
        print_line("  slowest: rank %s", value_in(job, "slowest").text);
}

void report_job(const json_t *job, size_t limit)
{
    ranks_t notable = {0};
    ranks_add(&notable, number_in(job, "slowest"));
    print_heading(job);
    print_stalls(job, limit, &notable);
    print_members(job, limit, &notable);
    if (json_array_size(json_object_get(job, "members")) > limit) {
        print_groups(job, "STATE", state_of, limit / 2);
        print_groups(job, "HOST", host_of, limit / 2);
    }
    print_sets(job, limit);
}
