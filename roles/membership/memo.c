/* The broker owns nothing that members cannot tell it again. This is where a member keeps it. */
#include "roles/membership/state.h"

typedef struct zcoll_account {
    UT_hash_handle hh;
    uint32_t channel;
    zcoll_kept_t *records; /* "holds", "enter" and "fail" */
} account_t;

static void keep(zcoll_memo_t *memo, zcoll_kept_t **list, uint64_t ticket, const void *bytes,
                 size_t size)
{
    zcoll_kept_t *kept = bytes ? malloc(sizeof *kept + size) : NULL;
    memo->incomplete |= !kept;
    if (!kept)
        return;
    kept->ticket = ticket;
    kept->size = size;
    memcpy(kept->bytes, bytes, size);
    DL_APPEND(*list, kept);
}

static void free_all(zcoll_kept_t **list)
{
    zcoll_kept_t *kept, *later;
    DL_FOREACH_SAFE(*list, kept, later)
        free(kept);
    *list = NULL;
}

static void send_all(zcoll_membership_t *self, const zcoll_kept_t *list)
{
    for (; list; list = list->next)
        zcoll_membership_send(self, list->bytes, list->size);
}

/* ---- Sets ---- */

static bool cover(zcoll_memo_t *memo, uint32_t channel)
{
    const size_t size = (size_t)channel / 8 + 1;
    if (size <= memo->closed_size)
        return true;
    uint8_t *bits = realloc(memo->closed, size);
    memo->incomplete |= !bits;
    if (!bits)
        return false;
    memset(bits + memo->closed_size, 0, size - memo->closed_size);
    memo->closed = bits;
    memo->closed_size = size;
    return true;
}

static account_t *find_account(const zcoll_memo_t *memo, uint32_t channel)
{
    account_t *account;
    HASH_FIND(hh, memo->accounts, &channel, sizeof channel, account);
    return account;
}

static account_t *account_of(zcoll_memo_t *memo, uint32_t channel)
{
    account_t *account = find_account(memo, channel);
    if (!account && cover(memo, channel) && (account = calloc(1, sizeof *account))) {
        account->channel = channel;
        HASH_ADD(hh, memo->accounts, channel, sizeof channel, account);
    }
    if (account && ZCOLL_HASHED(account))
        return account;
    free(account);
    return NULL;
}

static void keep_for(zcoll_memo_t *memo, uint32_t channel, const void *bytes, size_t size)
{
    account_t *account = account_of(memo, channel);
    memo->incomplete |= !account;
    if (account)
        keep(memo, &account->records, 0, bytes, size);
}

static void free_account(account_t *account)
{
    free_all(&account->records);
    free(account);
}

static void close_account(zcoll_memo_t *memo, uint32_t channel)
{
    account_t *account = find_account(memo, channel);
    if (account) {
        HASH_DELETE(hh, memo->accounts, account);
        free_account(account);
    }
    if (cover(memo, channel))
        memo->closed[channel / 8] |= (uint8_t)(1U << channel % 8);
}

static uint32_t read_channel(zcoll_reader_t *record)
{
    return (uint32_t)zcoll_read_number(record, "channel", UINT32_MAX);
}

static void note_added(zcoll_memo_t *memo, const zcoll_kept_t *question, zcoll_reader_t *answer)
{
    zcoll_reader_t asked;
    zcoll_reader_open(&asked, question->bytes, question->size);
    int count;
    const int *ranks = zcoll_read_ranks(&asked, "ranks", ZCOLL_MAX_RANKS, &count);
    zcoll_record_t holds = zcoll_record_new("holds");
    zcoll_record_add_ranks(&holds, "ranks", ranks, count);
    zcoll_record_add_text(&holds, "name", zcoll_read_text(&asked, "name", ZCOLL_MAX_NAME));
    zcoll_record_add_number(&holds, "id", zcoll_read_number(answer, "id", INT32_MAX));
    zcoll_record_add_number(&holds, "channel", read_channel(answer));
    keep_for(memo, read_channel(answer), holds.failed ? NULL : holds.bytes, holds.size);
    memo->has_added = true;
    zcoll_record_free(&holds);
    zcoll_reader_close(&asked);
}

/* ---- Questions ---- */

static void ask(zcoll_membership_t *self, zcoll_reader_t *record, const void *bytes, size_t size)
{
    const uint64_t ticket = zcoll_read_number(record, "ticket", UINT64_MAX);
    const bool removes = zcoll_reader_is(record, "remove");
    zcoll_cause_t refusal = self->end;
    if (zcoll_read_int(record, "generation", INT32_MAX) !=
        (self->roster ? self->roster->generation : 0))
        zcoll_cause_set(&refusal, ZCOLL_EABORTED, "the job has regrouped meanwhile");
    if (removes && !refusal.status)
        close_account(&self->memo, read_channel(record));
    if (refusal.status) {
        zcoll_membership_answer(self, ticket, removes ? NULL : &refusal);
        return;
    }
    keep(&self->memo, removes ? &self->memo.removals : &self->memo.additions, ticket, bytes, size);
    zcoll_membership_send(self, bytes, size);
    zcoll_presence_settle_questions(self);
}

static void answer_all(zcoll_membership_t *self, zcoll_kept_t **list, const zcoll_cause_t *cause)
{
    for (const zcoll_kept_t *question = *list; question; question = question->next)
        zcoll_membership_answer(self, question->ticket, cause);
    free_all(list);
}

void zcoll_memo_settle(zcoll_membership_t *self, const zcoll_cause_t *cause)
{
    answer_all(self, &self->memo.removals, NULL);
    if (cause)
        answer_all(self, &self->memo.additions, cause);
}

void zcoll_memo_ask_again(zcoll_membership_t *self)
{
    send_all(self, self->memo.additions);
}

static zcoll_kept_t *take_question(zcoll_kept_t **list, uint64_t ticket)
{
    zcoll_kept_t *question;
    DL_SEARCH_SCALAR(*list, question, ticket, ticket);
    if (question)
        DL_DELETE(*list, question);
    return question;
}

/* ---- Records ---- */

void zcoll_memo_tell(zcoll_membership_t *self, zcoll_reader_t *record, const void *bytes,
                     size_t size)
{
    zcoll_memo_t *memo = &self->memo;
    if (zcoll_reader_has(record, "generation")) {
        ask(self, record, bytes, size);
    } else if (!self->regrouping) {
        if (zcoll_reader_is(record, "enter") || zcoll_reader_is(record, "fail"))
            keep_for(memo, read_channel(record), bytes, size);
        zcoll_membership_send(self, bytes, size);
    }
}

bool zcoll_memo_hear(zcoll_membership_t *self, zcoll_reader_t *record, const void *bytes,
                     size_t size)
{
    zcoll_memo_t *memo = &self->memo;
    if (zcoll_reader_is(record, "gone"))
        keep(memo, &memo->departures, 0, bytes, size);
    if (!zcoll_reader_is(record, "done") && !zcoll_reader_is(record, "refused"))
        return true;
    const uint64_t ticket = zcoll_read_number(record, "ticket", UINT64_MAX);
    zcoll_kept_t *question = take_question(&memo->additions, ticket);
    if (question && zcoll_reader_is(record, "done"))
        note_added(memo, question, record);
    question = question ? question : take_question(&memo->removals, ticket);
    const bool awaited = question;
    free(question);
    return awaited;
}

void zcoll_memo_restate(zcoll_membership_t *self)
{
    const zcoll_memo_t *memo = &self->memo;
    send_all(self, memo->departures);
    if (self->regrouping)
        return;
    for (const account_t *account = memo->accounts; account; account = account->hh.next)
        send_all(self, account->records);
    if (self->roster) {
        zcoll_record_t record = zcoll_record_new("restated");
        zcoll_record_add_bytes(&record, "closed", memo->closed, memo->closed_size);
        zcoll_membership_send_record(self, &record);
    }
    zcoll_memo_ask_again(self);
}

void zcoll_memo_clear(zcoll_memo_t *memo)
{
    ZCOLL_HASH_FREE(memo->accounts, free_account);
    free_all(&memo->departures);
    free_all(&memo->additions);
    free_all(&memo->removals);
    free(memo->closed);
    *memo = (zcoll_memo_t){0};
}
