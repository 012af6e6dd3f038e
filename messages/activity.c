#include "messages/activity.h"

#include "support/basics.h"

static const char *const link_fields[] = {
    [ZCOLL_LINK_SHM] = "shm_links", [ZCOLL_LINK_TCP] = "tcp_links", [ZCOLL_LINK_ZMQ] = "zmq_links"};

void zcoll_activity_write(zcoll_record_t *record, const zcoll_activity_t *activity)
{
    zcoll_record_add_number(record, "calls", activity->calls);
    if (activity->calls) {
        zcoll_record_add_text(record, "call", zcoll_traits[activity->call].name);
        zcoll_record_add_number(record, "channel", activity->channel);
    }
    zcoll_record_add_flag(record, "in_call", activity->in_call);
    zcoll_record_add_flag(record, "debugged", activity->debugged);
    zcoll_record_add_number(record, "waiting_percent", (uint64_t)activity->waiting_percent);
    for (int kind = ZCOLL_LINK_SHM; kind <= ZCOLL_LINK_ZMQ; kind++)
        if (activity->links[kind].count)
            zcoll_record_add_ranks(record, link_fields[kind], activity->links[kind].ranks,
                                   activity->links[kind].count);
}

zcoll_activity_t zcoll_activity_read(zcoll_reader_t *reader)
{
    zcoll_activity_t activity = {
        .calls = zcoll_read_optional(reader, "calls", UINT64_MAX),
        .channel = (uint32_t)zcoll_read_optional(reader, "channel", UINT32_MAX),
        .in_call = zcoll_read_flag(reader, "in_call"),
        .debugged = zcoll_read_flag(reader, "debugged"),
        .waiting_percent = (int)zcoll_read_optional(reader, "waiting_percent", 100)};
    const char *call = zcoll_read_text(reader, "call", ZCOLL_MAX_NAME);
    for (zcoll_collective_t known = 0; known <= ZCOLL_RECV; known++)
        if (strcmp(call, zcoll_traits[known].name) == 0)
            activity.call = known;
    for (int kind = ZCOLL_LINK_SHM; kind <= ZCOLL_LINK_ZMQ; kind++)
        if (zcoll_reader_has(reader, link_fields[kind]))
            activity.links[kind].ranks = zcoll_read_ranks(
                reader, link_fields[kind], ZCOLL_MAX_RANKS, &activity.links[kind].count);
    return activity;
}

double zcoll_beat_interval(double timeout)
{
    return fmin(fmax(timeout / 10, 0.001), 0.5);
}

double zcoll_time_awake(double elapsed, double timeout)
{
    return fmin(elapsed, 1.5 * zcoll_beat_interval(timeout));
}

bool zcoll_is_too_silent(double silence, double timeout)
{
    return timeout > 0 && silence > timeout + zcoll_beat_interval(timeout);
}
