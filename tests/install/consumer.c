/* An outside program, valid as C and as C++: an all-reduce in a world of one. */
#include <zcoll.h>

#include <stdio.h>

int main(void)
{
    static zcoll_config_t config;
    zcoll_device_t *device = NULL;
    const float send[2] = {1.5F, -2};
    float recv[2] = {0, 0};

    zcoll_status_t status = zcoll_device_new(&device, &config);
    if (status == ZCOLL_OK)
        status = zcoll_allreduce(zcoll_world(device), send, recv, 2, ZCOLL_F32, ZCOLL_SUM, NULL);
    if (status != ZCOLL_OK)
        fprintf(stderr, "%s\n", zcoll_last_error());
    zcoll_device_destroy(&device);
    return status != ZCOLL_OK || recv[0] != send[0] || recv[1] != send[1];
}
