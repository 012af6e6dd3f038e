/* Letters to the driver: posting them from any thread, and applying them under its lock. */
#include "actors/device/driver.h"

#include "support/basics.h"
#include "support/bell.h"

void zcoll_driver_post_text(zcoll_driver_t *driver, zcoll_news_t kind, int rank, const char *text)
{
    zcoll_mailbox_post(&driver->news, (int)kind, (uint32_t)rank, NULL, text,
                       text ? strlen(text) + 1 : 0);
}

void zcoll_driver_post_failure(zcoll_driver_t *driver, const zcoll_cause_t *cause)
{
    zcoll_mailbox_post(&driver->news, ZCOLL_NEWS_FAILURE, 0, NULL, cause, sizeof *cause);
    zcoll_bell_ring(driver->actor_bell);
}

static void post_link(void *context, int rank, zcoll_link_t *link)
{
    zcoll_driver_t *driver = context;
    zcoll_mailbox_post(&driver->news, ZCOLL_NEWS_LINK, (uint32_t)rank, link, NULL, 0);
}

static void post_link_end(void *driver, int rank, const char *why)
{
    zcoll_driver_post_text(driver, ZCOLL_NEWS_LINK_END, rank, why);
}

static void post_failure(void *driver, const zcoll_cause_t *cause)
{
    zcoll_driver_post_failure(driver, cause);
}

zcoll_switchboard_host_t zcoll_driver_switchboard_host(zcoll_driver_t *driver)
{
    return (zcoll_switchboard_host_t){.context = driver,
                                      .bell = driver->news.bell,
                                      .linked = post_link,
                                      .ended = post_link_end,
                                      .fail = post_failure};
}

void zcoll_driver_post_abort(zcoll_driver_t *driver, const zcoll_abort_t *abort)
{
    zcoll_mailbox_post(&driver->news, ZCOLL_NEWS_ABORT, 0, NULL, abort, sizeof *abort);
    zcoll_bell_ring(driver->actor_bell);
}

static void find_place(zcoll_core_watch_t *watch, const zcoll_roster_t *roster, int rank)
{
    *watch = (zcoll_core_watch_t){0};
    for (int other = 0; other < roster->size; other++) {
        const bool is_neighbour = roster->members[other].node == roster->members[rank].node;
        watch->neighbours += is_neighbour;
        watch->place += is_neighbour && other < rank;
    }
}

static void apply(zcoll_driver_t *driver, const zcoll_letter_t *letter)
{
    zcoll_engine_t *engine = driver->engine;
    const zcoll_abort_t *abort = (const void *)letter->bytes;
    const char *text = letter->size ? letter->bytes : NULL;
    const zcoll_cause_t *cause = (const void *)letter->bytes;
    zcoll_reader_t record;
    switch ((zcoll_news_t)letter->kind) {
    case ZCOLL_NEWS_RECORD:
        zcoll_reader_open(&record, letter->bytes, letter->size);
        zcoll_engine_hear(engine, &record);
        zcoll_reader_close(&record);
        break;
    case ZCOLL_NEWS_ROSTER:
        zcoll_engine_set_roster(engine, letter->pointer);
        find_place(&driver->core, letter->pointer, (int)letter->number);
        break;
    case ZCOLL_NEWS_LINK:
        zcoll_engine_add_link(engine, (int)letter->number, letter->pointer);
        break;
    case ZCOLL_NEWS_LINK_END:
        zcoll_engine_end_link(engine, (int)letter->number, text);
        break;
    case ZCOLL_NEWS_TROUBLE:
        zcoll_engine_set_broker_trouble(engine, text);
        break;
    case ZCOLL_NEWS_ABORT:
        if (abort->generation == driver->generation)
            zcoll_engine_abort(engine, abort->channel, &abort->cause);
        break;
    case ZCOLL_NEWS_FAILURE:
        zcoll_engine_fail(engine, cause);
        break;
    }
}

void zcoll_driver_read_letters(zcoll_driver_t *driver)
{
    for (zcoll_letter_t *letter; (letter = zcoll_mailbox_take(&driver->news)); free(letter))
        apply(driver, letter);
    if (driver->news.overflowed)
        zcoll_engine_fail(driver->engine, &zcoll_no_memory);
}
