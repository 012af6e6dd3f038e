/* Heartbeats, and the eviction of ranks that fall silent. The broker alone judges, so every
 * survivor names the same rank. */
#include "roles/registry/state.h"

enum { MAX_BEAT = 64 * 1024 };

zcoll_activity_t zcoll_activity_of(const zcoll_attendee_t *attendee, zcoll_reader_t *reader)
{
    zcoll_reader_open(reader, attendee->beat, attendee->beat_size);
    return zcoll_activity_read(reader);
}

void zcoll_note_heard(zcoll_attendee_t *attendee)
{
    attendee->heard = attendee->run->clock;
    if (attendee->silent)
        zcoll_reconsider(attendee->run);
    attendee->silent = attendee->warned_about = false;
}

static void evict(zcoll_seat_t *seat)
{
    zcoll_cause_t how;
    zcoll_cause_set(&how, ZCOLL_EPEER,
                    "was evicted: it is frozen or cut off, and was silent for %g s "
                    "(ZCOLL_PEER_TIMEOUT)",
                    zcoll_timeout_of(&seat->member));
    seat->evicted = true;
    zcoll_vacate(seat, how.text, true);
}

/* A debugger that attaches stops the rank before it can say so, but then this host may know. */
static bool is_debugged(const zcoll_attendee_t *attendee)
{
    const zcoll_registry_host_t *host = &attendee->run->registry->host;
    zcoll_reader_t beat;
    const bool said_so = zcoll_activity_of(attendee, &beat).debugged;
    zcoll_reader_close(&beat);
    return said_so || host->fate(host->context, &attendee->member) == ZCOLL_FATE_DEBUGGED;
}

static void judge(zcoll_attendee_t *attendee, const zcoll_attendee_t *witness)
{
    zcoll_run_t *run = attendee->run;
    if (attendee->silent ||
        !zcoll_is_too_silent(run->clock - attendee->heard, zcoll_timeout_of(&attendee->member)))
        return;
    if (run->elastic || !zcoll_is_active(attendee) || !is_debugged(attendee)) {
        attendee->silent = true;
        zcoll_reconsider(run);
        if (zcoll_is_active(attendee))
            evict(attendee->seat);
    } else if (!attendee->warned_about) {
        zcoll_cause_t warning;
        zcoll_cause_set(&warning, ZCOLL_EPEER, ZCOLL_UNDER_A_DEBUGGER,
                        zcoll_seat_name(attendee->seat).text);
        zcoll_record_t record = zcoll_record_of_cause("warning", &warning);
        zcoll_reply(run->registry, witness->client, &record);
        attendee->warned_about = true;
    }
}

void zcoll_judge_absent(zcoll_run_t *run)
{
    zcoll_formation_t *formation = run->formation;
    for (int rank = 0; rank < formation->size && formation->accounted < formation->size; rank++) {
        zcoll_seat_t *seat = &formation->seats[rank];
        if (seat->client || seat->how)
            continue;
        if (!seat->member.id || zcoll_has_exited(run, &seat->member, seat))
            zcoll_vacate(seat, "exited while the broker was away", true);
        else if (zcoll_is_too_silent(run->clock - formation->awaited_since,
                                     zcoll_timeout_of(&seat->member)))
            evict(seat);
    }
}

zcoll_status_t zcoll_handle_beat(zcoll_attendee_t *attendee, zcoll_reader_t *record,
                                 const void *bytes, size_t size)
{
    zcoll_run_t *run = attendee->run;
    zcoll_activity_read(record);
    if (!zcoll_reader_ok(record) || size > MAX_BEAT)
        return zcoll_fail(ZCOLL_EPROTO, "a heartbeat may have %d bytes", MAX_BEAT);
    free(attendee->beat);
    attendee->beat = zcoll_duplicate(bytes, size);
    attendee->beat_size = attendee->beat ? size : 0;
    zcoll_record_t answer = zcoll_record_new("alive");
    zcoll_reply(run->registry, attendee->client, &answer);
    /* A spare on another host does not show that the job is awake. */
    if (!zcoll_is_active(attendee) && !run->gathering)
        return ZCOLL_OK;

    const double timeout = zcoll_timeout_of(&attendee->member);
    run->clock += zcoll_time_awake(run->registry->now - run->last_beat, timeout);
    run->last_beat = run->registry->now;
    attendee->heard = run->clock;
    if (!run->formation->formed || run->clock < run->next_judgement)
        return ZCOLL_OK;
    run->next_judgement = run->clock + zcoll_beat_interval(timeout) / 2;
    for (zcoll_attendee_t *other = run->attendees; other; other = other->hh.next)
        judge(other, attendee);
    zcoll_judge_absent(run);
    return ZCOLL_OK;
}
