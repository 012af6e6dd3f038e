/* The inputs that fuzz_registry.c begins with. */
#include "tests/fuzz/fuzz.h"

#define JOIN(rank, more) #rank " { type join version 1 job j size 3 rank " #rank " " more " }\n"
#define ALL_JOIN(more) JOIN(0, more) JOIN(1, more) JOIN(2, more)
#define WAITING(rank, peer, count)                                                                 \
#rank " { type waiting channel 0 key 0 sequence 0 peer " #peer                                 \
          " collective 0 dtype 2 op 0 root 0 flags 0 digest 0 count " #count " }\n"
#define DEVICES "device 0 0 3 0 0 elastic\ndevice 1 1 3 0 0 elastic\ndevice 2 2 3 0 0 elastic\n"
#define ROSTER "formation #0123456789abcdef run 7 generation 1 members [ { id 1 } { id 2 } ]"
#define ENLIST(client, duty, more)                                                                 \
#client " { type enlist job j duty " #duty                                                     \
            " index 0 ps_count 1 trainers 2 incarnation 1" #client " " more " }\n"
#define STATUS "5 { type status }\n"

void fuzz_add_seeds(void)
{
    /* clang-format off */
    fuzz_seed("0 { type hello version 1 }\n"
              "0 ! \x82\xa4type\xa6status\xa3job\xd9\x01j\n"
              "0 ! \x82\xa4type\xa5leave\xa1x\x94\xc4\x01x\xd4\x01x\xcd\x01\x01\x91\xc0\n");
    fuzz_seed(ALL_JOIN("role chief host h pid 7 machine 1 cores #1 shm s tcp h:1 basic true")
              "0 { type enter channel 0 }\n"
              "1 { type fail channel 0 status 5 text why }\n"
              "2 { type leave }\n" "lose 1\n" STATUS JOIN(2, ""));
    fuzz_seed(ALL_JOIN("sets [ { ranks [ 0 2 ] name a } ]")
              "0 { type add ticket 1 ranks [ 0 1 ] name b }\n"
              "1 { type add ticket 1 ranks [ 0 1 ] name b }\n" STATUS
              "0 { type remove ticket 2 channel 2 }\n"
              "1 { type remove ticket 2 channel 2 }\n"
              "2 { type remove ticket 2 channel 1 }\n");
    fuzz_seed(ALL_JOIN("") WAITING(0, 1, 4) WAITING(1, 2, 4) STATUS
              "0 { type blame ticket 1 channel 0 key 0 sequence 0 }\n"
              "1 { type resumed channel 0 key 0 sequence 0 }\n" WAITING(2, 0, 5));
    fuzz_seed(JOIN(0, "") "exit 1 j\n" JOIN(2, "") "exit 2 j\n" "lose 2\n" STATUS);
    fuzz_seed(DEVICES "add 0 1\nadd 1 1\nadd 0 2\nremove 0 2\nfail 1 1\nrestart\nwait 1\n" STATUS);
    fuzz_seed(DEVICES "kill 0\nregroup 1\nonly 5 regroup 2\nrestart\nwait 9\n"
              "device 0 0 3 0 0 elastic restarted\nregroup 0\nregroup 1\nregroup 2\n" STATUS);
    fuzz_seed(DEVICES "freeze 2\nwait 7\ndevice 3 0 0 0 0\nregroup 3\nregroup 0\nregroup 1\n"
              "freeze 2\nregroup 2 2\nwithdraw 2\nlose 1\nwait 1\n" STATUS);
    fuzz_seed("device 0 0 2 2 2 hosts_broker\ndevice 1 1 2 2 2\nregroup 1\n"
              "hear 1 { type proposal " ROSTER " }\n"
              "hear 1 { type commit formation #0123456789abcdef }\n"
              "hear 0 { type gone rank 1 how left lost true evicted true }\n"
              "hear 0 { type done ticket 1 id 1 channel 1 }\n");
    fuzz_seed(JOIN(0, "id 1 timeout_ms 9 roster ( { " ROSTER " } proposals [ { roster ( { " ROSTER " } } ]")
              "0 { type holds ranks [ 0 ] name a id 1 channel 1 }\n"
              "0 { type gone rank 1 generation 1 how left }\n"
              "0 { type restated closed #a }\n"
              "0 { type beat calls 1 call allreduce channel 0 shm_links [ 1 ] }\n"
              "0 { type regroup status 3 text why }\n" STATUS);
    fuzz_seed(ENLIST(0, 1, "known #\x03\x01 scripts h:1 epoch 1") ENLIST(1, 0, "role chief")
              ENLIST(2, 2, "") ENLIST(3, 0, "insists true") "4 { type locate job j }\n"
              "2 { type metric name loss step 1 value 2.5 }\n0 { type parted client 1 applied 2 }\n"
              STATUS "exit 1 j\n" ENLIST(3, 0, "finished true") "0 { type leave }\n"
              "hear 4 { type view trainers #ab chief 1 past_epoch 0 ps [ { incarnation 1 } ] }\n");
    /* clang-format on */
}
