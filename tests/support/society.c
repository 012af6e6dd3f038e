#include "tests/support/society_state.h"
#include "tests/support/trial.h"

static const double TICK = 0.07, SETTLING = 4;

static bool one_in(society_t *self, size_t odds)
{
    return random_below(&self->random, odds) == 0;
}

static void post(letter_t **letters, const void *bytes, size_t size)
{
    letter_t *letter = malloc(sizeof *letter + size);
    assert_non_null(letter);
    letter->size = size;
    memcpy(letter->bytes, bytes, size);
    DL_APPEND(*letters, letter);
}

static letter_t *take(letter_t **letters)
{
    letter_t *letter = *letters;
    DL_DELETE(*letters, letter);
    return letter;
}

/* What is on its way when a connection breaks may arrive in part. */
static void cut_short(society_t *self, letter_t **letters, bool wholly)
{
    letter_t *sent = *letters, *letter, *later;
    bool is_cut = wholly;
    *letters = NULL;
    DL_FOREACH_SAFE(sent, letter, later) {
        is_cut = is_cut || one_in(self, 2);
        if (is_cut)
            free(letter);
        else
            DL_APPEND(*letters, letter);
    }
}

/* ---- Hosts ---- */

static void send_down(void *context, void *const *clients, int count, const zcoll_record_t *record)
{
    for (int i = 0; i < count; i++)
        post(&((connection_t *)clients[i])->down, record->bytes, record->size);
    society_watch_broker(context, record);
}

static zcoll_fate_t see_fate(void *context, const zcoll_member_t *member)
{
    const society_t *self = context;
    return !self->blind && member->id && self->people[member->id - 1].dead ? ZCOLL_FATE_EXITED
                                                                           : ZCOLL_FATE_UNKNOWN;
}

static void send_up(void *context, const void *bytes, size_t size)
{
    const person_t *person = context;
    if (person->connection)
        post(&person->connection->up, bytes, size);
}

static void deliver(void *context, zcoll_reader_t *record, const void *bytes, size_t size)
{
    (void)bytes, (void)size;
    person_t *person = context;
    if (zcoll_reader_is(record, "done"))
        person->regrouping = false;
    if (zcoll_reader_is(record, "gone") && !person->regrouping)
        person->must_regroup = true;
}

static void begin(void *context, const zcoll_roster_t *roster, int rank)
{
    person_t *person = context;
    society_t *self = person->society;
    require(self, roster->members[rank].id == person->member.id);
    require(self,
            !person->roster || self->has_forked || roster->generation > person->roster->generation);
    if (person->roster && roster->generation == person->roster->generation + 1)
        society_check_order(self, roster, person->roster);
    /* The sharing of the snapshot may fail. */
    if (roster->generation == 0 || self->is_settling || !one_in(self, 3))
        person->standing = ZCOLL_JOBS_OWN + (uint64_t)roster->generation;
    person->is_outside = false;
    free(person->roster);
    person->roster = zcoll_duplicate(roster, zcoll_roster_size(roster->size));
    person->must_regroup &= roster->generation == 0;
}

static void end(void *context, const zcoll_cause_t *cause)
{
    (void)cause;
    ((person_t *)context)->must_regroup = true;
}

static void ignore_trouble(void *context, const char *text)
{
    (void)context, (void)text;
}

static void describe_nothing(void *context, zcoll_record_t *beat)
{
    (void)context, (void)beat;
}

/* ---- People and the broker ---- */

static void add_person(society_t *self, int rank, int size)
{
    if (self->count == MAX_PEOPLE)
        return;
    person_t *person = &self->people[self->count++];
    *person = (person_t){.society = self,
                         .member = {.id = (uint64_t)self->count,
                                    .pid = self->count,
                                    .process = (uint64_t)self->count,
                                    .timeout_ms = TIMEOUT_MS}};
    zcoll_record_t join = zcoll_record_new("join");
    zcoll_record_add_number(&join, "version", ZCOLL_PROTOCOL_VERSION);
    zcoll_record_add_number(&join, "rank", (uint64_t)rank);
    zcoll_record_add_number(&join, "size", (uint64_t)size);
    zcoll_record_add_flag(&join, "elastic", true);
    zcoll_record_add_flag(&join, "restarted", self->count > self->first_size);
    const zcoll_membership_host_t host = {person, send_up,        deliver,          begin,
                                          end,    ignore_trouble, describe_nothing, NULL};
    person->membership = zcoll_membership_new(&host, &join, &person->member, rank, size, true);
    person->rank = size ? rank : -1;
    assert_non_null(person->membership);
}

static void start_broker(society_t *self)
{
    if (!self->registry)
        self->registry =
            zcoll_registry_new(&(zcoll_registry_host_t){self, send_down, false, see_fate, NULL});
    zcoll_registry_tick(self->registry, self->now);
}

static void kill_broker(society_t *self)
{
    zcoll_registry_destroy(self->registry);
    self->registry = NULL;
    for (connection_t *connection = self->connections; connection; connection = connection->next) {
        connection->at_broker = false;
        connection->state = NULL;
        cut_short(self, &connection->down, false);
    }
}

static void hang_up(person_t *person)
{
    if (person->connection) {
        cut_short(person->society, &person->connection->up, false);
        person->connection->person = NULL;
    }
    person->connection = NULL;
}

static void partition(society_t *self)
{
    for (int i = 0; i < self->count; i++)
        self->people[i].cut_off = one_in(self, 3);
}

static void connect_person(society_t *self, person_t *person)
{
    connection_t *connection = person->connection = calloc(1, sizeof *connection);
    assert_non_null(connection);
    connection->person = person;
    connection->at_broker = true;
    LL_PREPEND(self->connections, connection);
    zcoll_record_t join = zcoll_membership_introduction(person->membership);
    zcoll_reader_t record;
    zcoll_reader_open(&record, join.bytes, join.size);
    self->tally->with_open_proposals += zcoll_read_list(&record, "proposals", SIZE_MAX) > 0;
    zcoll_reader_close(&record);
    post(&connection->up, join.bytes, join.size);
    zcoll_record_free(&join);
    zcoll_membership_set_trouble(person->membership, NULL);
}

static void hear(society_t *self, person_t *person, letter_t *letter)
{
    zcoll_reader_t record;
    zcoll_reader_open(&record, letter->bytes, letter->size);
    if (zcoll_reader_is(&record, "refused") && !zcoll_reader_has(&record, "ticket")) {
        const char *text = zcoll_read_text(&record, "text", ZCOLL_MAX_TEXT);
        if (!strstr(text, "has ended") && !strstr(text, "duplicate rank"))
            fail_msg("seed %ju: %s", (uintmax_t)self->seed, text);
        self->tally->ended++;
        person->dead = true;
        hang_up(person);
    } else {
        if (zcoll_reader_is(&record, "roster") || zcoll_read_flag(&record, "newcomer"))
            self->have_met_the_job |= 1U << (person - self->people);
        person->is_outside |= zcoll_read_flag(&record, "newcomer");
        zcoll_membership_hear(person->membership, &record, letter->bytes, letter->size);
    }
    zcoll_reader_close(&record);
    free(letter);
}

static void regroup(person_t *person)
{
    zcoll_record_t record = zcoll_record_new("regroup");
    zcoll_record_add_number(&record, "ticket", 1);
    zcoll_record_add_number(&record, "standing", person->standing);
    person->regrouping = true;
    zcoll_membership_tell(person->membership, record.bytes, record.size);
    zcoll_record_free(&record);
}

static void give_up_regrouping(person_t *person)
{
    zcoll_record_t record = zcoll_record_new("withdraw");
    if (person->regrouping)
        zcoll_membership_tell(person->membership, record.bytes, record.size);
    person->regrouping = false;
    zcoll_record_free(&record);
}

/* ---- Running. Each of these takes one step, and says whether there was one to take. ---- */

static bool step_person(society_t *self, person_t *person)
{
    connection_t *connection = person->connection;
    if (person->dead || person->frozen)
        return false;
    if (person->must_regroup && !person->regrouping) {
        regroup(person);
        return true;
    }
    if (person->cut_off || (!connection && !self->registry))
        return false;
    if (!connection) {
        connect_person(self, person);
    } else if (connection->down) {
        hear(self, person, take(&connection->down));
    } else if (!connection->at_broker) {
        hang_up(person);
        zcoll_membership_set_trouble(person->membership, "it is gone");
    } else {
        return false;
    }
    return true;
}

static bool step_broker(society_t *self, connection_t *connection)
{
    if (!connection->at_broker || (connection->person && connection->person->cut_off))
        return false;
    if (connection->up) {
        letter_t *letter = take(&connection->up);
        zcoll_registry_receive(self->registry, connection, &connection->state, letter->bytes,
                               letter->size);
        free(letter);
    } else if (!connection->person) {
        zcoll_registry_lose(&connection->state);
        connection->at_broker = false;
    } else {
        return false;
    }
    const int commits = self->commit_count;
    zcoll_registry_tick(self->registry, self->now);
    /* The worst moment: some members will hear of this commit, and others will not. */
    if (self->commit_count > commits && !self->is_settling && one_in(self, 3)) {
        kill_broker(self);
        start_broker(self);
        partition(self);
    }
    return true;
}

static bool play_round(society_t *self, bool surely)
{
    bool moved = false;
    for (int i = 0; i < self->count; i++)
        if (surely || one_in(self, 2))
            moved |= step_person(self, &self->people[i]);
    for (connection_t *connection = self->connections; connection; connection = connection->next)
        if (surely || one_in(self, 2))
            moved |= step_broker(self, connection);
    return moved;
}

static void pass_time(society_t *self, double seconds)
{
    for (const double until = self->now + seconds; self->now < until;) {
        self->now += TICK;
        if (self->registry)
            zcoll_registry_tick(self->registry, self->now);
        for (person_t *person = self->people; person < self->people + self->count; person++)
            if (!person->dead && !person->frozen)
                zcoll_membership_tick(person->membership, self->now);
        for (int rounds = 0; play_round(self, true); rounds++)
            require(self, rounds < 10000);
    }
}

society_t *society_new(uint64_t seed, bool blind, society_tally_t *tally)
{
    society_t *self = malloc(sizeof *self);
    assert_non_null(self);
    *self = (society_t){.seed = seed, .random = seed << 32, .blind = blind, .tally = tally};
    self->first_size = 2 + (int)random_below(&self->random, 4);
    start_broker(self);
    for (int rank = 0; rank < self->first_size; rank++)
        add_person(self, rank, self->first_size);
    /* Faults begin once some rank has its roster; others may not have theirs yet. */
    while (!self->people[random_below(&self->random, (size_t)self->first_size)].roster)
        play_round(self, false);
    return self;
}

void society_destroy(society_t *self)
{
    kill_broker(self);
    connection_t *connection, *later;
    LL_FOREACH_SAFE(self->connections, connection, later) {
        cut_short(self, &connection->up, true);
        cut_short(self, &connection->down, true);
        free(connection);
    }
    for (int i = 0; i < self->count; i++) {
        zcoll_membership_destroy(self->people[i].membership);
        free(self->people[i].roster);
    }
    free(self);
}

void society_disturb(society_t *self)
{
    person_t *person = &self->people[random_below(&self->random, (size_t)self->count)];
    switch (random_below(&self->random, 11)) {
    case 0:
        if (!person->dead && one_in(self, 2) && person->rank >= 0)
            add_person(self, person->rank, self->first_size);
        person->dead = true;
        hang_up(person);
        break;
    case 1:
        person->frozen = !person->frozen;
        break;
    case 2:
        partition(self);
        break;
    case 3:
        hang_up(person);
        zcoll_membership_set_trouble(person->membership, "it was reset");
        break;
    case 4:
        add_person(self, 0, 0);
        break;
    case 5:
        give_up_regrouping(person);
        break;
    case 6:
    case 7:
        person->must_regroup = true;
        break;
    default:
        kill_broker(self);
        break;
    }
    if (!one_in(self, 4))
        start_broker(self);
    if (one_in(self, 4))
        pass_time(self, (double)random_below(&self->random, 13) * TICK);
    for (size_t rounds = random_below(&self->random, 40); rounds > 0; rounds--)
        play_round(self, false);
}

void society_settle(society_t *self)
{
    self->is_settling = true;
    start_broker(self);
    for (int i = 0; i < self->count; i++)
        self->people[i].frozen = self->people[i].cut_off = false;
    const double give_up = self->now + SETTLING;
    do
        pass_time(self, TICK);
    while (!society_has_settled(self) && self->now < give_up);
    society_check_outcome(self);
}
