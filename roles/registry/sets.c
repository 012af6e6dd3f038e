/* Process sets. Members add a set independently, so a rank's n-th add of some ranks and name gets
 * the n-th set that anyone made of them. */
#include "roles/registry/state.h"

/* The sets with one digest of ranks and name, oldest first. */
struct zcoll_family {
    UT_hash_handle hh;
    uint64_t digest;
    zcoll_entry_t *entries;
};

typedef struct {
    const int *ranks;
    int size;
    const char *name;
    uint64_t digest;
} spec_t;

static spec_t read_spec(zcoll_reader_t *record, int world_size)
{
    spec_t spec;
    spec.ranks = zcoll_read_ranks(record, "ranks", world_size, &spec.size);
    spec.name = zcoll_read_text(record, "name", ZCOLL_MAX_NAME);
    spec.digest = zcoll_hash(spec.ranks, (size_t)spec.size * sizeof(int),
                             zcoll_hash(spec.name, strlen(spec.name), 0));
    return spec;
}

static bool is_member(const zcoll_entry_t *entry, int rank)
{
    return bsearch(&rank, entry->ranks, (size_t)entry->size, sizeof rank, zcoll_compare_ints);
}

static bool holds(const zcoll_entry_t *entry, int rank)
{
    return (entry->marks[rank] & (ZCOLL_HAS_ADDED | ZCOLL_HAS_REMOVED)) == ZCOLL_HAS_ADDED;
}

/* NULL ranks stand for the world. The id is left to the caller. */
static zcoll_entry_t *new_entry(zcoll_formation_t *formation, const spec_t *spec, uint32_t channel)
{
    if (HASH_COUNT(formation->entries) >= ZCOLL_MAX_SETS || channel == UINT32_MAX)
        return NULL;
    zcoll_entry_t *entry = calloc(1, sizeof *entry + (size_t)formation->size);
    if (!entry)
        return NULL;
    entry->channel = channel;
    if ((entry->ranks = malloc((size_t)spec->size * sizeof(int))) &&
        (entry->name = strdup(spec->name)))
        HASH_ADD(hh, formation->entries, channel, sizeof entry->channel, entry);
    if (!ZCOLL_HASHED(entry)) {
        free(entry->name);
        free(entry->ranks);
        free(entry);
        return NULL;
    }
    entry->size = spec->size;
    for (int i = 0; i < spec->size; i++)
        entry->ranks[i] = spec->ranks ? spec->ranks[i] : i;
    formation->next_channel = MAX(formation->next_channel, channel + 1);
    return entry;
}

static int issue_id(zcoll_formation_t *formation)
{
    zcoll_free_id_t *freed = formation->free_ids;
    const int id = freed ? freed->id : formation->next_id++;
    if (freed)
        DL_DELETE(formation->free_ids, freed);
    free(freed);
    return id;
}

static void leave_family(zcoll_formation_t *formation, zcoll_family_t *family, zcoll_entry_t *entry)
{
    if (entry)
        DL_DELETE(family->entries, entry);
    if (!family->entries) {
        HASH_DELETE(hh, formation->families, family);
        free(family);
    }
}

static void free_entry(zcoll_formation_t *formation, zcoll_entry_t *entry)
{
    zcoll_free_id_t *freed = malloc(sizeof *freed);
    if (freed) {
        freed->id = entry->id;
        DL_APPEND(formation->free_ids, freed);
    }
    if (entry->family)
        leave_family(formation, entry->family, entry);
    HASH_DELETE(hh, formation->entries, entry);
    free(entry->failure);
    free(entry->name);
    free(entry->ranks);
    free(entry);
}

void zcoll_sets_free(zcoll_formation_t *formation)
{
    zcoll_entry_t *entry, *later_entry;
    HASH_ITER(hh, formation->entries, entry, later_entry)
        free_entry(formation, entry);
    zcoll_free_id_t *freed, *later_id;
    DL_FOREACH_SAFE(formation->free_ids, freed, later_id)
        free(freed);
}

/* A set is over when its members are done with it, or when only others ever asked for it. */
static void free_if_over(zcoll_formation_t *formation, zcoll_entry_t *entry)
{
    bool awaited = false, used = false, held = false;
    for (int i = 0; i < entry->size; i++) {
        const int rank = entry->ranks[i];
        awaited |= !(entry->marks[rank] & ZCOLL_HAS_REMOVED) && !formation->seats[rank].how;
        used |= entry->marks[rank] != 0;
    }
    if (entry->channel == 0 || (awaited && used) || formation->restoring)
        return;
    for (int rank = 0; rank < formation->size; rank++)
        held |= holds(entry, rank) && formation->seats[rank].client;
    if (!held) {
        free_entry(formation, entry);
    } else if (!awaited && entry->family) {
        /* Another rank's handle keeps the id from coming to mean a different set. */
        leave_family(formation, entry->family, entry);
        entry->family = NULL;
    }
}

void zcoll_sets_forget(zcoll_seat_t *seat)
{
    zcoll_entry_t *entry, *later;
    HASH_ITER(hh, seat->formation->entries, entry, later)
        free_if_over(seat->formation, entry);
}

/* ---- The sets that a job starts with ---- */

uint64_t zcoll_initial_sets_digest(zcoll_reader_t *record, int size)
{
    uint64_t digest = 0;
    const size_t count = zcoll_read_list(record, "sets", ZCOLL_MAX_SETS - 1);
    for (size_t i = 0; i < count; i++) {
        zcoll_reader_enter(record, "sets", i);
        digest = zcoll_hash(&digest, sizeof digest, read_spec(record, size).digest);
    }
    zcoll_reader_leave(record);
    return digest;
}

bool zcoll_initial_sets_create(zcoll_formation_t *formation, zcoll_reader_t *record)
{
    const size_t count = record ? zcoll_read_list(record, "sets", ZCOLL_MAX_SETS - 1) : 0;
    spec_t spec = {.size = formation->size, .name = ""};
    for (size_t id = 0; id <= count; id++) {
        if (id > 0) {
            zcoll_reader_enter(record, "sets", id - 1);
            spec = read_spec(record, formation->size);
            zcoll_reader_leave(record);
        }
        zcoll_entry_t *entry = spec.size ? new_entry(formation, &spec, (uint32_t)id) : NULL;
        if (!entry)
            return false;
        entry->id = issue_id(formation);
        entry->initial = true;
        memset(entry->marks, ZCOLL_HAS_ADDED, (size_t)formation->size);
    }
    return true;
}

/* ---- Telling members ---- */

static zcoll_record_t failure_record(const zcoll_entry_t *entry, bool late)
{
    zcoll_record_t record = zcoll_record_of_cause("failed", entry->failure);
    zcoll_record_add_number(&record, "channel", entry->channel);
    zcoll_record_add_flag(&record, "late", late);
    return record;
}

static zcoll_record_t removal_record(const zcoll_entry_t *entry, int rank)
{
    zcoll_record_t record = zcoll_record_new("removed");
    zcoll_record_add_number(&record, "channel", entry->channel);
    zcoll_record_add_number(&record, "rank", (uint64_t)rank);
    return record;
}

/* To the members that hold the set, and whose marks match `wanted` in the bits of `mask`. */
static void tell_holders(zcoll_formation_t *formation, const zcoll_entry_t *entry, unsigned mask,
                         unsigned wanted, zcoll_record_t record)
{
    int count = 0;
    for (int i = 0; i < entry->size; i++) {
        const zcoll_seat_t *seat = &formation->seats[entry->ranks[i]];
        if (seat->client && holds(entry, seat->rank) && (entry->marks[seat->rank] & mask) == wanted)
            formation->registry->recipients[count++] = seat->client;
    }
    zcoll_send_to_recipients(formation->registry, count, &record);
}

/* What happened to the set before this member came. */
static void catch_up(const zcoll_seat_t *seat, const zcoll_entry_t *entry)
{
    if (!is_member(entry, seat->rank))
        return;
    zcoll_record_t record;
    if (entry->failure) {
        record = failure_record(entry, true);
        zcoll_reply(seat->formation->registry, seat->client, &record);
    }
    for (int i = 0; i < entry->size && entry->channel != 0; i++)
        if (entry->marks[entry->ranks[i]] & ZCOLL_HAS_REMOVED) {
            record = removal_record(entry, entry->ranks[i]);
            zcoll_reply(seat->formation->registry, seat->client, &record);
        }
}

void zcoll_sets_greet(zcoll_seat_t *seat)
{
    for (zcoll_entry_t *entry = seat->formation->entries; entry; entry = entry->hh.next) {
        /* The seat may have had an earlier holder. */
        entry->marks[seat->rank] = entry->initial ? ZCOLL_HAS_ADDED : 0;
        if (entry->initial)
            catch_up(seat, entry);
    }
}

void zcoll_entry_fail(zcoll_formation_t *formation, zcoll_entry_t *entry,
                      const zcoll_cause_t *cause)
{
    if (entry->failure)
        return;
    if (!formation->run->gathering)
        zcoll_note_failure(formation->run, cause);
    if (!(entry->failure = zcoll_duplicate(cause, sizeof *cause)))
        return;
    tell_holders(formation, entry, ZCOLL_HAS_ENTERED, ZCOLL_HAS_ENTERED,
                 failure_record(entry, false));
    tell_holders(formation, entry, ZCOLL_HAS_ENTERED, 0, failure_record(entry, true));
}

/* ---- Records ---- */

zcoll_entry_t *zcoll_read_entry(zcoll_seat_t *seat, zcoll_reader_t *record)
{
    const uint32_t channel = (uint32_t)zcoll_read_number(record, "channel", UINT32_MAX);
    zcoll_entry_t *entry;
    HASH_FIND(hh, seat->formation->entries, &channel, sizeof channel, entry);
    return zcoll_reader_ok(record) ? entry : NULL;
}

static zcoll_family_t *find_family(zcoll_formation_t *formation, const spec_t *spec)
{
    zcoll_family_t *family;
    HASH_FIND(hh, formation->families, &spec->digest, sizeof spec->digest, family);
    return family;
}

static int compare_channels(const zcoll_entry_t *left, const zcoll_entry_t *right)
{
    return (left->channel > right->channel) - (left->channel < right->channel);
}

static zcoll_entry_t *new_entry_in_family(zcoll_formation_t *formation, const spec_t *spec,
                                          uint32_t channel)
{
    zcoll_family_t *family = find_family(formation, spec);
    if (!family && (family = calloc(1, sizeof *family))) {
        family->digest = spec->digest;
        HASH_ADD(hh, formation->families, digest, sizeof family->digest, family);
    }
    if (!family || !ZCOLL_HASHED(family)) {
        free(family);
        return NULL;
    }
    zcoll_entry_t *entry = new_entry(formation, spec, channel);
    if (entry) {
        entry->family = family;
        DL_INSERT_INORDER(family->entries, entry, compare_channels);
    } else {
        leave_family(formation, family, NULL);
    }
    return entry;
}

static zcoll_entry_t *entry_to_add(zcoll_seat_t *seat, const spec_t *spec)
{
    zcoll_formation_t *formation = seat->formation;
    const zcoll_family_t *family = find_family(formation, spec);
    zcoll_entry_t *entry = family ? family->entries : NULL;
    while (entry && entry->marks[seat->rank] & ZCOLL_HAS_REMOVED)
        entry = entry->next;
    if (!entry && (entry = new_entry_in_family(formation, spec, formation->next_channel)))
        entry->id = issue_id(formation);
    return entry;
}

static zcoll_status_t refuse_another_set(void)
{
    return zcoll_fail(ZCOLL_ESYSTEM, "the broker cannot hold another set; a job may have %d",
                      ZCOLL_MAX_SETS);
}

static zcoll_record_t answer_to(zcoll_reader_t *record)
{
    zcoll_record_t answer = zcoll_record_new("done");
    zcoll_record_add_number(&answer, "ticket", zcoll_read_number(record, "ticket", UINT64_MAX));
    return answer;
}

zcoll_status_t zcoll_handle_add(zcoll_seat_t *seat, zcoll_reader_t *record)
{
    /* Some channels may still be unknown here. The member asks again when told "restored". */
    if (seat->formation->restoring)
        return ZCOLL_OK;
    const spec_t spec = read_spec(record, seat->formation->size);
    zcoll_record_t answer = answer_to(record);
    zcoll_entry_t *entry = zcoll_reader_ok(record) ? entry_to_add(seat, &spec) : NULL;
    if (!entry) {
        zcoll_record_free(&answer);
        return refuse_another_set();
    }
    entry->marks[seat->rank] |= ZCOLL_HAS_ADDED;
    catch_up(seat, entry);
    zcoll_record_add_number(&answer, "channel", entry->channel);
    zcoll_record_add_number(&answer, "id", (uint64_t)entry->id);
    zcoll_reply(seat->formation->registry, seat->client, &answer);
    return ZCOLL_OK;
}

zcoll_status_t zcoll_handle_holds(zcoll_seat_t *seat, zcoll_reader_t *record)
{
    zcoll_formation_t *formation = seat->formation;
    const spec_t spec = read_spec(record, formation->size);
    const uint32_t channel = (uint32_t)zcoll_read_number(record, "channel", UINT32_MAX);
    const int id = zcoll_read_int(record, "id", INT32_MAX / 2);
    zcoll_entry_t *entry = zcoll_read_entry(seat, record);
    if (!zcoll_reader_ok(record) || !formation->restoring)
        return ZCOLL_OK;
    if (!entry && !(entry = new_entry_in_family(formation, &spec, channel)))
        return refuse_another_set();
    entry->id = id;
    formation->next_id = MAX(formation->next_id, id + 1);
    entry->marks[seat->rank] |= ZCOLL_HAS_ADDED;
    catch_up(seat, entry);
    return ZCOLL_OK;
}

void zcoll_entry_remove(zcoll_seat_t *seat, zcoll_entry_t *entry)
{
    entry->marks[seat->rank] |= ZCOLL_HAS_REMOVED;
    if (is_member(entry, seat->rank))
        tell_holders(seat->formation, entry, 0, 0, removal_record(entry, seat->rank));
    free_if_over(seat->formation, entry);
}

zcoll_status_t zcoll_handle_remove(zcoll_seat_t *seat, zcoll_reader_t *record)
{
    zcoll_record_t answer = answer_to(record);
    zcoll_entry_t *entry = zcoll_read_entry(seat, record);
    if (!zcoll_reader_ok(record) || (entry && entry->channel == 0)) {
        zcoll_record_free(&answer);
        return zcoll_fail(ZCOLL_EINVAL, "the world cannot be removed");
    }
    if (entry)
        zcoll_entry_remove(seat, entry);
    zcoll_reply(seat->formation->registry, seat->client, &answer);
    return ZCOLL_OK;
}

zcoll_status_t zcoll_handle_enter(zcoll_seat_t *seat, zcoll_reader_t *record)
{
    zcoll_entry_t *entry = zcoll_read_entry(seat, record);
    if (entry)
        entry->marks[seat->rank] |= ZCOLL_HAS_ENTERED;
    return ZCOLL_OK;
}

zcoll_status_t zcoll_handle_fail(zcoll_seat_t *seat, zcoll_reader_t *record)
{
    zcoll_cause_t cause;
    zcoll_read_cause(record, &cause);
    zcoll_entry_t *entry = zcoll_read_entry(seat, record);
    if (entry)
        zcoll_entry_fail(seat->formation, entry, &cause);
    return ZCOLL_OK;
}
