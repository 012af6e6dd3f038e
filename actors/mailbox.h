/* Letters from any thread to one reader. Posting never waits for the reader. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct zcoll_letter {
    struct zcoll_letter *prev, *next;
    int kind;
    uint32_t number;
    void *pointer;
    size_t size;
    char bytes[];
} zcoll_letter_t;

typedef struct {
    pthread_mutex_t lock;
    zcoll_letter_t *letters;
    atomic_bool has_mail;
    atomic_bool overflowed; /* a letter was dropped for want of memory */
    int bell;               /* rung by each letter; its reader silences it */
} zcoll_mailbox_t;

/* False, with errno, if there is no descriptor for the bell. It can be freed even then. */
bool zcoll_mailbox_init(zcoll_mailbox_t *mailbox);
void zcoll_mailbox_free(zcoll_mailbox_t *mailbox);

void zcoll_mailbox_post(zcoll_mailbox_t *mailbox, int kind, uint32_t number, void *pointer,
                        const void *bytes, size_t size);

/* The oldest letter, to free(); or NULL. */
zcoll_letter_t *zcoll_mailbox_take(zcoll_mailbox_t *mailbox);

static inline bool zcoll_mailbox_has_mail(zcoll_mailbox_t *mailbox)
{
    return atomic_load_explicit(&mailbox->has_mail, memory_order_relaxed);
}
