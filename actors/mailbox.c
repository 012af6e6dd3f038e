#include "actors/mailbox.h"

#include "support/basics.h"
#include "support/bell.h"

#include <unistd.h>

bool zcoll_mailbox_init(zcoll_mailbox_t *mailbox)
{
    *mailbox = (zcoll_mailbox_t){.lock = PTHREAD_MUTEX_INITIALIZER, .bell = zcoll_bell_new()};
    return mailbox->bell >= 0;
}

void zcoll_mailbox_free(zcoll_mailbox_t *mailbox)
{
    zcoll_letter_t *letter, *later;
    DL_FOREACH_SAFE(mailbox->letters, letter, later)
        free(letter);
    if (mailbox->bell >= 0)
        close(mailbox->bell);
    pthread_mutex_destroy(&mailbox->lock);
}

void zcoll_mailbox_post(zcoll_mailbox_t *mailbox, int kind, uint32_t number, void *pointer,
                        const void *bytes, size_t size)
{
    zcoll_letter_t *letter = malloc(sizeof *letter + size);
    pthread_mutex_lock(&mailbox->lock);
    if (letter) {
        *letter =
            (zcoll_letter_t){.kind = kind, .number = number, .pointer = pointer, .size = size};
        if (size)
            memcpy(letter->bytes, bytes, size);
        DL_APPEND(mailbox->letters, letter);
    } else {
        mailbox->overflowed = true;
    }
    mailbox->has_mail = true;
    pthread_mutex_unlock(&mailbox->lock);
    zcoll_bell_ring(mailbox->bell);
}

zcoll_letter_t *zcoll_mailbox_take(zcoll_mailbox_t *mailbox)
{
    pthread_mutex_lock(&mailbox->lock);
    zcoll_letter_t *letter = mailbox->letters;
    if (letter)
        DL_DELETE(mailbox->letters, letter);
    mailbox->has_mail = mailbox->letters != NULL;
    pthread_mutex_unlock(&mailbox->lock);
    return letter;
}
