#include "messages/secrets.h"

#include "messages/member.h"
#include "support/basics.h"

#include <errno.h>
#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <unistd.h>
#include <zmq.h>

static bool derive(uint8_t key[ZCOLL_KEY_SIZE], const char *token, const char *label)
{
    return HMAC(EVP_sha256(), token, (int)strlen(token), (const uint8_t *)label, strlen(label), key,
                NULL);
}

static bool derive_pair(uint8_t *secret, uint8_t *public, const char *token, const char *label)
{
    char secret_text[41], public_text[41];
    return derive(secret, token, label) && zmq_z85_encode(secret_text, secret, ZCOLL_KEY_SIZE) &&
           zmq_curve_public(public_text, secret_text) == 0 && zmq_z85_decode(public, public_text);
}

zcoll_status_t zcoll_secrets_derive(zcoll_secrets_t *secrets, const char *token)
{
    if (!*token)
        return zcoll_fail(ZCOLL_EINVAL, "the token is empty");
    if (strlen(token) > ZCOLL_MAX_TOKEN)
        return zcoll_fail(ZCOLL_EINVAL, "the token is longer than %d bytes", ZCOLL_MAX_TOKEN);
    if (!derive_pair(secrets->server_secret, secrets->server_public, token, "zcoll curve server") ||
        !derive_pair(secrets->client_secret, secrets->client_public, token, "zcoll curve client") ||
        !derive(secrets->link, token, "zcoll link"))
        return zcoll_fail(ZCOLL_ESYSTEM, "cannot derive keys: libzmq needs CURVE support, and "
                                         "OpenSSL HMAC-SHA256");
    return ZCOLL_OK;
}

zcoll_status_t zcoll_keys_from_token(zcoll_keys_t *keys, const char *token)
{
    if (!keys || !token)
        return zcoll_fail(ZCOLL_EINVAL, "the token or the place for the keys is NULL");
    zcoll_secrets_t secrets;
    ZCOLL_TRY(zcoll_secrets_derive(&secrets, token));
    zmq_z85_encode(keys->server_public, secrets.server_public, ZCOLL_KEY_SIZE);
    zmq_z85_encode(keys->client_public, secrets.client_public, ZCOLL_KEY_SIZE);
    zmq_z85_encode(keys->client_secret, secrets.client_secret, ZCOLL_KEY_SIZE);
    return ZCOLL_OK;
}

bool zcoll_link_proof(uint8_t proof[ZCOLL_KEY_SIZE], const zcoll_secrets_t *secrets,
                      const uint8_t *formation, int from, int to)
{
    uint8_t claim[ZCOLL_FORMATION_ID_SIZE + 4] = {(uint8_t)(from >> 8), (uint8_t)from,
                                                  (uint8_t)(to >> 8), (uint8_t)to};
    memcpy(claim + 4, formation, ZCOLL_FORMATION_ID_SIZE);
    return HMAC(EVP_sha256(), secrets->link, sizeof secrets->link, claim, sizeof claim, proof,
                NULL);
}

zcoll_status_t zcoll_random_bytes(void *bytes, size_t size)
{
    if (getentropy(bytes, size) != 0)
        return zcoll_fail(ZCOLL_ESYSTEM, "cannot get random bytes: %s", strerror(errno));
    return ZCOLL_OK;
}

zcoll_status_t zcoll_random_text(char *text, size_t length)
{
    uint8_t bytes[32];
    char digits[2 * sizeof bytes + 1];
    ZCOLL_TRY(zcoll_random_bytes(bytes, sizeof bytes));
    OPENSSL_buf2hexstr_ex(digits, sizeof digits, NULL, bytes, sizeof bytes, '\0');
    memcpy(text, digits, length);
    text[length] = '\0';
    return ZCOLL_OK;
}
