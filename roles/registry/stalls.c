/* Stalled calls. Each rank sees only its neighbour; together their reports show who is missing,
 * and whether ranks that never meet have made different calls. */
#include "roles/registry/state.h"

#include <assert.h>

enum { NAMED_RANKS = 3 };

typedef struct {
    uint64_t channel, key, sequence;
} call_id_t;

struct zcoll_stall {
    UT_hash_handle hh;
    call_id_t id;
    zcoll_signature_t signature;
    int first_reporter;
    int waiter_count;
    int waits_for[]; /* by world rank: 1 + the rank, or 0 if it is not waiting */
};

static zcoll_stall_t *find_stall(zcoll_seat_t *seat, zcoll_reader_t *record, call_id_t *id)
{
    memset(id, 0, sizeof *id);
    id->channel = zcoll_read_number(record, "channel", UINT32_MAX);
    id->key = zcoll_read_number(record, "key", UINT64_MAX);
    id->sequence = zcoll_read_number(record, "sequence", UINT64_MAX);
    zcoll_stall_t *stall;
    HASH_FIND(hh, seat->formation->stalls, id, sizeof *id, stall);
    return stall;
}

static void stop_waiting(zcoll_seat_t *seat, zcoll_stall_t *stall)
{
    stall->waiter_count -= stall->waits_for[seat->rank] != 0;
    stall->waits_for[seat->rank] = 0;
    if (stall->waiter_count == 0) {
        assert((stall == seat->formation->stalls) == !stall->hh.prev);
        HASH_DELETE(hh, seat->formation->stalls, stall);
        free(stall);
    }
}

void zcoll_stalls_forget(zcoll_seat_t *seat)
{
    zcoll_stall_t *stall, *later;
    HASH_ITER(hh, seat->formation->stalls, stall, later)
        stop_waiting(seat, stall);
}

zcoll_status_t zcoll_handle_waiting(zcoll_seat_t *seat, zcoll_reader_t *record)
{
    zcoll_formation_t *formation = seat->formation;
    const int peer = zcoll_read_int(record, "peer", formation->size - 1);
    const zcoll_signature_t signature = zcoll_signature_read(record);
    call_id_t id;
    zcoll_stall_t *stall = find_stall(seat, record, &id);
    zcoll_entry_t *entry = zcoll_read_entry(seat, record);
    if (!entry)
        return ZCOLL_OK;
    if (!stall && (stall = calloc(1, sizeof *stall + (size_t)formation->size * sizeof(int)))) {
        stall->id = id;
        stall->signature = signature;
        stall->first_reporter = seat->rank;
        HASH_ADD(hh, formation->stalls, id, sizeof id, stall);
    }
    if (!stall || !ZCOLL_HASHED(stall)) {
        free(stall);
        return ZCOLL_OK; /* only a diagnosis is lost */
    }
    stall->waiter_count += stall->waits_for[seat->rank] == 0;
    stall->waits_for[seat->rank] = peer + 1;
    if (!zcoll_signature_equal(&stall->signature, &signature)) {
        zcoll_cause_t cause;
        zcoll_signature_mismatch(&cause,
                                 zcoll_seat_name(&formation->seats[stall->first_reporter]).text,
                                 &stall->signature, zcoll_seat_name(seat).text, &signature);
        zcoll_entry_fail(formation, entry, &cause);
    }
    return ZCOLL_OK;
}

zcoll_status_t zcoll_handle_resumed(zcoll_seat_t *seat, zcoll_reader_t *record)
{
    call_id_t id;
    zcoll_stall_t *stall = find_stall(seat, record, &id);
    if (stall && zcoll_reader_ok(record))
        stop_waiting(seat, stall);
    return ZCOLL_OK;
}

void zcoll_accuse(zcoll_culprits_t *culprits, zcoll_rank_name_t name, const char *how)
{
    if (++culprits->count <= NAMED_RANKS)
        zcoll_append(culprits->text, sizeof culprits->text, "%s%s%s%s",
                     culprits->count == 1 ? "it waits for " : "; and for ", name.text,
                     *how ? ", which " : "", how);
}

const char *zcoll_culprits_finish(zcoll_culprits_t *culprits)
{
    if (culprits->count > NAMED_RANKS)
        zcoll_append(culprits->text, sizeof culprits->text, "; and for %d more",
                     culprits->count - NAMED_RANKS);
    return culprits->text;
}

static void accuse(zcoll_culprits_t *culprits, const zcoll_seat_t *seat, const char *if_present)
{
    zcoll_accuse(culprits, zcoll_seat_name(seat),
                 seat->client ? if_present
                 : seat->how  ? seat->how
                              : "has not joined");
}

/* The ranks that are waited for, and are not themselves waiting in this call. */
static void accuse_awaited(zcoll_culprits_t *culprits, const zcoll_formation_t *formation,
                           const zcoll_stall_t *stall)
{
    bool *awaited = calloc((size_t)formation->size, sizeof *awaited);
    for (int rank = 0; rank < formation->size && awaited; rank++)
        if (stall->waits_for[rank])
            awaited[stall->waits_for[rank] - 1] = true;
    for (int rank = 0; rank < formation->size && awaited; rank++)
        if (awaited[rank] && !stall->waits_for[rank])
            accuse(culprits, &formation->seats[rank], "");
    free(awaited);
}

zcoll_status_t zcoll_handle_blame(zcoll_seat_t *seat, zcoll_reader_t *record)
{
    zcoll_formation_t *formation = seat->formation;
    const uint64_t ticket = zcoll_read_number(record, "ticket", UINT64_MAX);
    call_id_t id;
    const zcoll_stall_t *stall = find_stall(seat, record, &id);
    const zcoll_entry_t *entry = zcoll_read_entry(seat, record);
    if (!entry)
        return ZCOLL_OK;

    zcoll_culprits_t culprits = {"", 0};
    for (int rank = 0; rank < formation->size && !formation->formed; rank++)
        if (!formation->seats[rank].client && !formation->seats[rank].how)
            accuse(&culprits, &formation->seats[rank], "");
    for (int i = 0; i < entry->size && formation->formed; i++)
        if (!(entry->marks[entry->ranks[i]] & ZCOLL_HAS_ENTERED))
            accuse(&culprits, &formation->seats[entry->ranks[i]], "has made no call on the set");
    const bool formed = culprits.count == 0;
    if (formed && stall)
        accuse_awaited(&culprits, formation, stall);

    zcoll_record_t verdict = zcoll_record_new("verdict");
    zcoll_record_add_number(&verdict, "channel", entry->channel);
    zcoll_record_add_number(&verdict, "ticket", ticket);
    zcoll_record_add_flag(&verdict, "formed", formed);
    zcoll_record_add_text(&verdict, "text", zcoll_culprits_finish(&culprits));
    zcoll_reply(formation->registry, seat->client, &verdict);
    return ZCOLL_OK;
}

void zcoll_stalls_write(zcoll_record_t *record, const zcoll_formation_t *formation)
{
    size_t count = 0;
    for (const zcoll_stall_t *stall = formation->stalls; stall; stall = stall->hh.next)
        count += (size_t)stall->waiter_count;
    zcoll_record_add_list(record, "stalls", count);
    for (const zcoll_stall_t *stall = formation->stalls; stall; stall = stall->hh.next)
        for (int rank = 0; rank < formation->size; rank++) {
            if (!stall->waits_for[rank])
                continue;
            zcoll_record_t item = zcoll_record_new(NULL);
            zcoll_record_add_number(&item, "rank", (uint64_t)rank);
            zcoll_record_add_number(&item, "waits_for", (uint64_t)stall->waits_for[rank] - 1);
            zcoll_record_add_text(&item, "call", zcoll_traits[stall->signature.collective].name);
            zcoll_record_add_number(&item, "channel", stall->id.channel);
            zcoll_record_add_number(&item, "sequence", stall->id.sequence);
            zcoll_record_add_item(record, &item);
        }
}
