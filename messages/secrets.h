/* Everything that is derived from the token. See docs/protocol.md. */
#pragma once

#include "zcoll.h"

enum { ZCOLL_KEY_SIZE = 32 };

typedef struct {
    uint8_t server_secret[ZCOLL_KEY_SIZE], server_public[ZCOLL_KEY_SIZE];
    uint8_t client_secret[ZCOLL_KEY_SIZE], client_public[ZCOLL_KEY_SIZE];
    uint8_t link[ZCOLL_KEY_SIZE]; /* the TLS pre-shared key, and the key of link proofs */
} zcoll_secrets_t;

zcoll_status_t zcoll_secrets_derive(zcoll_secrets_t *secrets, const char *token);

/* Shows that `from` holds the token and belongs to this formation; useless to any other pair. */
bool zcoll_link_proof(uint8_t proof[ZCOLL_KEY_SIZE], const zcoll_secrets_t *secrets,
                      const uint8_t *formation, int from, int to);

zcoll_status_t zcoll_random_bytes(void *bytes, size_t size);

/* `length` random letters and digits, at most 64, and a terminator. */
zcoll_status_t zcoll_random_text(char *text, size_t length);

/* Enough for a fresh token: 256 bits. */
enum { ZCOLL_FRESH_TOKEN_LENGTH = 64 };
