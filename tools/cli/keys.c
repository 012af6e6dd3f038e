#include "arguments.h"
#include "commands.h"

#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <zcoll.h>

static const char help[] =
    "Usage: zcoll keys\n"
    "Print the CURVE keys that a ZeroMQ client needs, as JSON with Z85 values. They follow\n"
    "from the token, and are as secret as it is.\n"
    "\n"
    "The token is ZCOLL_TOKEN, else the file named by ZCOLL_TOKEN_FILE, else the user's\n"
    "token file, which is made on first use.\n"
    "\n"
    "Example:\n"
    "  ZCOLL_TOKEN=example zcoll keys\n";

int keys_command(int argc, char **argv)
{
    static const struct option options[] = {{"help", no_argument, NULL, 'h'}, {0}};
    next_option(argc, argv, "h", options, help);
    refuse_operands(argc, argv);

    char token[ZCOLL_MAX_TOKEN + 1];
    zcoll_keys_t keys;
    if (zcoll_token_from_env(token) != ZCOLL_OK || zcoll_keys_from_token(&keys, token) != ZCOLL_OK)
        fail("%s", zcoll_last_error());
    json_t *object = json_pack("{ssssss}", "server_public", keys.server_public, "client_public",
                               keys.client_public, "client_secret", keys.client_secret);
    json_dumpf(object, stdout, JSON_INDENT(2));
    json_decref(object);
    putchar('\n');
    return EXIT_SUCCESS;
}
