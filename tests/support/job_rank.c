#include "tests/support/job_rank.h"

#include "support/error.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SMALL = 5, LARGE = 150001 };

static long number_in(const char *variable, long otherwise)
{
    const char *text = getenv(variable);
    return text ? strtol(text, NULL, 10) : otherwise;
}

static void announce(const char *stage)
{
    puts(stage);
    fflush(stdout);
}

static zcoll_status_t check_sum(zcoll_set_t *world, int count, const zcoll_options_t *options)
{
    static int64_t values[LARGE];
    const int64_t salt = number_in("SALT", 1), size = zcoll_size(world);
    for (int i = 0; i < count; i++)
        values[i] = (zcoll_rank(world) + 1) * (salt + i);
    ZCOLL_TRY(zcoll_allreduce(world, values, values, (size_t)count, ZCOLL_I64, ZCOLL_SUM, options));
    for (int i = 0; i < count; i++)
        if (values[i] != size * (size + 1) / 2 * (salt + i))
            return zcoll_fail(ZCOLL_EMISMATCH, "element %d of %d is wrong", i, count);
    return ZCOLL_OK;
}

static zcoll_status_t take_part(zcoll_set_t *world)
{
    const zcoll_options_t options = {.timeout = (double)number_in("TIMEOUT", 60)};
    announce("started");
    ZCOLL_TRY(check_sum(world, SMALL, &options));
    announce("formed");
    while (getchar() != EOF)
        continue;
    ZCOLL_TRY(check_sum(world, LARGE, &options));
    char text[] = JOB_PAYLOAD;
    if (zcoll_rank(world) != 0)
        memset(text, 0, sizeof text);
    ZCOLL_TRY(zcoll_broadcast(world, text, sizeof text, ZCOLL_U8, 0, &options));
    return memcmp(text, JOB_PAYLOAD, sizeof text) == 0
               ? ZCOLL_OK
               : zcoll_fail(ZCOLL_EMISMATCH, "the broadcast is wrong");
}

int job_rank_main(void)
{
    zcoll_device_t *device;
    zcoll_status_t status = zcoll_device_new(&device, NULL);
    if (status == ZCOLL_OK)
        status = take_part(zcoll_world(device));
    if (status != ZCOLL_OK)
        printf("%s: %s\n", zcoll_status_name(status), zcoll_last_error());
    zcoll_device_destroy(&device);
    return status != ZCOLL_OK;
}
