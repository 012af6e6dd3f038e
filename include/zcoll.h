/* zcoll: collective operations between processes and threads, on one host or many.
 *
 * A function that returns zcoll_status_t leaves the reason for a failure in zcoll_last_error().
 * Every function may be called from any thread, but nothing may use an object while it is
 * being destroyed. */
#ifndef ZCOLL_H
#define ZCOLL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define ZCOLL_VERSION "0.2.0"
#define ZCOLL_API __attribute__((visibility("default")))

enum {
    ZCOLL_MAX_RANKS = 16384,
    ZCOLL_MAX_NAME = 255,           /* bytes in a job name, set name or key */
    ZCOLL_MAX_TOKEN = 1024,         /* bytes */
    ZCOLL_MAX_ELEMENT_SIZE = 16384, /* bytes in an element of ZCOLL_STRUCT */
    ZCOLL_MAX_SUBDIVS = 64,
    ZCOLL_MAX_KEYS = 1 << 20, /* distinct keys in the life of one set */
    ZCOLL_MAX_SETS = 1 << 16, /* sets of one job at one time */
    ZCOLL_ANY_RANK = -1,
};

/* ---- Statuses, types and ops. Their numbers are also used on the wire. ---- */

typedef enum {
    ZCOLL_OK,
    ZCOLL_EINVAL,    /* a bad argument or setting; nothing was sent */
    ZCOLL_ETIMEDOUT, /* a deadline passed, here or on another member */
    ZCOLL_EPEER,     /* a rank died, left or cannot be reached */
    ZCOLL_EMISMATCH, /* ranks disagree about a call or about the job */
    ZCOLL_EABORTED,  /* the application aborted, cancelled or interrupted */
    ZCOLL_EAUTH,     /* the broker holds another token */
    ZCOLL_EPROTO,    /* a malformed message, or another protocol version */
    ZCOLL_ESYSTEM,   /* out of memory, descriptors or ports */
    ZCOLL_EEPOCH,    /* the parameter servers have gone back to a checkpoint */
} zcoll_status_t;

typedef enum {
    ZCOLL_F16,
    ZCOLL_BF16,
    ZCOLL_F32,
    ZCOLL_F64,
    ZCOLL_I8,
    ZCOLL_U8,
    ZCOLL_I16,
    ZCOLL_U16,
    ZCOLL_I32,
    ZCOLL_U32,
    ZCOLL_I64,
    ZCOLL_U64,
    ZCOLL_BOOL,
    ZCOLL_STRUCT, /* described by the options' reducer; goes with ZCOLL_CUSTOM */
} zcoll_type_t;

/* 16-bit floats are accumulated in float32 and rounded once. Integers wrap. AVG divides once, at
 * the end, truncating integers, and is refused for BOOL. NaN wins in MIN and MAX. AND, OR and XOR
 * are bitwise, and refused for floats. For BOOL, SUM and MAX are OR; PROD and MIN are AND. */
typedef enum {
    ZCOLL_SUM,
    ZCOLL_PROD,
    ZCOLL_MIN,
    ZCOLL_MAX,
    ZCOLL_AVG,
    ZCOLL_AND,
    ZCOLL_OR,
    ZCOLL_XOR,
    ZCOLL_CUSTOM, /* the options' reducer; goes with ZCOLL_STRUCT */
} zcoll_op_t;

/* The text of this thread's last failure; "" if there was none. */
ZCOLL_API const char *zcoll_last_error(void);

/* "ZCOLL_EPEER", "float32", "sum"; NULL for a value outside the enum. */
ZCOLL_API const char *zcoll_status_name(zcoll_status_t status);
ZCOLL_API const char *zcoll_type_name(zcoll_type_t type);
ZCOLL_API const char *zcoll_op_name(zcoll_op_t op);

/* Bytes in one element; 0 for ZCOLL_STRUCT or a value outside the enum. */
ZCOLL_API size_t zcoll_type_size(zcoll_type_t type);

/* ---- Devices. A device is one rank; a process may hold several. ---- */

typedef struct zcoll_device zcoll_device_t;
typedef struct zcoll_set zcoll_set_t;

typedef enum { ZCOLL_LINK_AUTO, ZCOLL_LINK_SHM, ZCOLL_LINK_TCP, ZCOLL_LINK_ZMQ } zcoll_link_kind_t;

/* AUTO encrypts every tcp link that leaves the host. The zmq link is always encrypted. */
typedef enum { ZCOLL_ENCRYPT_AUTO, ZCOLL_ENCRYPT_ON, ZCOLL_ENCRYPT_OFF } zcoll_encrypt_t;

/* Distinct world ranks, in any order. A name (or NULL) tells apart sets of the same ranks. */
typedef struct {
    const int *ranks;
    int size;
    const char *name;
} zcoll_set_spec_t;

/* All zero is a world of one. The device copies what it needs. */
typedef struct {
    const char *broker;       /* HOST:PORT; needed unless size is 0 or 1 */
    bool embed_broker;        /* this device runs the broker, on the port of `broker` */
    const char *job;          /* NULL: "default" */
    const char *token;        /* needed with `broker` */
    const char *token_origin; /* where the token came from, quoted by ZCOLL_EAUTH; or NULL */
    int rank, size;
    const char *role; /* what messages call this rank, in at most 15 bytes; NULL: "worker" */
    zcoll_link_kind_t link;
    zcoll_encrypt_t encrypt;
    const char *interface;     /* name or address to advertise; NULL: the one facing the broker */
    int first_port, last_port; /* where to listen for peers; 0: any free ports */
    double peer_timeout;       /* seconds until a silent rank counts as lost; 0: 10 */

    /* Sets that exist from the start, with ids 1, 2, ... Every rank gives the same list. */
    const zcoll_set_spec_t *sets;
    int set_count;

    /* Takes each warning, on any thread, and must not call zcoll. NULL: they go to stderr. */
    void (*log)(void *context, const char *line);
    /* A thread that waits in zcoll asks this ten times a second. True aborts the call's set. */
    bool (*interrupted)(void *context);
    void *context;

    /* An elastic rank that finds its job running is a newcomer: its calls fail until it has called
     * zcoll_regroup(). With a broker and size 0, it can only be that. */
    bool elastic;
    int restarts;           /* how often the launcher has started this rank again */
    int min_size, max_size; /* of later generations; 0: 1, and ZCOLL_MAX_RANKS */

    const char *trace; /* a file to add this rank's timeline to, or NULL */

    /* This process has started the broker itself, so its silence is this rank's. */
    bool hosts_broker;

    /* For <zcoll/ps.h> and <zcoll/evaluator.h>, where `role` is chief, worker, ps or evaluator, and
     * `rank` the place among the trainers or the ps tasks. */
    int ps_count, trainers;  /* the trainers are the chief and the workers; 0 if scripts train */
    const char *checkpoints; /* the folder, which all ps tasks and the evaluator must see */
    const char *coordinator; /* HOST:PORT of the broker at which these roles meet; NULL: `broker` */
    bool embed_coordinator;  /* this task runs that broker */
    bool supervised;         /* a launcher tells that broker when trainers have exited */
} zcoll_config_t;

/* Read the settings that a NULL config stands for, to change some before zcoll_device_new(). */
ZCOLL_API zcoll_status_t zcoll_config_from_env(zcoll_config_t **config);

/* The same for programs that know their job: only the settings of links, from `link` to
 * `peer_timeout`, and `trace` are read. */
ZCOLL_API zcoll_status_t zcoll_config_links_from_env(zcoll_config_t **config);
ZCOLL_API void zcoll_config_destroy(zcoll_config_t **config);

/* ZCOLL_TOKEN, else the file named by ZCOLL_TOKEN_FILE, else the user's token file, which is
 * made on first use. */
ZCOLL_API zcoll_status_t zcoll_token_from_env(char token[ZCOLL_MAX_TOKEN + 1]);

/* The CURVE keys that a scripted client needs, in Z85. */
typedef struct {
    char server_public[41], client_public[41], client_secret[41];
} zcoll_keys_t;

ZCOLL_API zcoll_status_t zcoll_keys_from_token(zcoll_keys_t *keys, const char *token);

/* Start a device and let it join its job. Waits for nobody: what goes wrong in joining is
 * returned by the first call that needs the job. With a config, no variable or file is read. */
ZCOLL_API zcoll_status_t zcoll_device_new(zcoll_device_t **device, const zcoll_config_t *config);

/* Leave the job, cancel pending calls, and free the device with its sets and requests.
 * A device that embeds the broker first gives the others up to 5 s to leave. Accepts an empty
 * handle. */
ZCOLL_API void zcoll_device_destroy(zcoll_device_t **device);

/* ---- Options of a call. NULL, or all zero, means the defaults. ---- */

typedef struct zcoll_request zcoll_request_t;

/* NCCL serves ranks that each have a GPU of their own; elsewhere that hint acts as AUTO. */
typedef enum { ZCOLL_HINT_AUTO, ZCOLL_HINT_RING, ZCOLL_HINT_NCCL } zcoll_hint_t;

/* An associative function over structs: into[i] = into[i] combined with next[i]. Unless the call
 * is reproducible it must be commutative too. It runs on any thread and must not call zcoll. */
typedef struct {
    size_t element_size;
    void (*combine)(void *into, const void *next, size_t count, void *context);
    void *context;
} zcoll_reducer_t;

typedef struct {
    double timeout; /* seconds for the whole call; 0: none */

    /* Not NULL: return at once and leave a request here. The call goes on in the background, and
     * owns its data buffers until the request is done. Counts, lists and options are copied. */
    zcoll_request_t **request;

    /* Collectives on a set match in the order they were started. Those with a key match only
     * calls with the same key, so ranks may start different keys in different orders. */
    const char *key;

    /* All ranks must agree on the rest. */
    zcoll_hint_t hint;
    bool reproducible; /* reduce in rank order: the same bits for any size, fusion or link */
    bool bf16_wire;    /* all-reduce float32 data with bfloat16 between hosts; loses precision */
    const zcoll_reducer_t *reducer;

    /* One ring for each offset, in a ring all-reduce. With none, the number of rings follows the
     * size, up to max_subdivs_per_device (0: two; -1: a single ring). */
    const int *subdiv_offsets;
    int subdiv_count;
    int max_subdivs_per_device;

    /* For buffers on a GPU: the cudaStream_t whose earlier work the call follows; NULL is the
     * default stream. Once the call is done, its results are there for every stream. */
    void *stream;
} zcoll_options_t;

/* ---- Process sets ---- */

/* The set of all ranks, with id 0. Owned by the device. */
ZCOLL_API zcoll_set_t *zcoll_world(zcoll_device_t *device);

/* The set that the config's sets[id - 1] describes, or NULL. Owned by the device. */
ZCOLL_API zcoll_set_t *zcoll_initial_set(zcoll_device_t *device, int id);

/* Make a handle, which is not yet registered with the job. */
ZCOLL_API zcoll_status_t zcoll_set_new(zcoll_set_t **set, zcoll_device_t *device,
                                       const zcoll_set_spec_t *spec);

/* Register the set. Each member does so, in any order, and waits for the broker alone. Other
 * ranks may, for queries. ZCOLL_EINVAL if this device holds a set of the same ranks and name. */
ZCOLL_API zcoll_status_t zcoll_set_add(zcoll_set_t *set, const zcoll_options_t *options);

/* Unregister the set, aborting its pending calls; the handle can be added again.
 * ZCOLL_EINVAL for the world, or a handle that is not registered. */
ZCOLL_API zcoll_status_t zcoll_set_remove(zcoll_set_t *set);

/* Remove the set if it is registered, and free a handle from zcoll_set_new(). */
ZCOLL_API void zcoll_set_destroy(zcoll_set_t **set);

/* Each is -1 (or false) for a handle that is not registered; the rank also for a non-member. */
ZCOLL_API int zcoll_rank(const zcoll_set_t *set);
ZCOLL_API int zcoll_size(const zcoll_set_t *set);
ZCOLL_API int zcoll_set_id(const zcoll_set_t *set);
ZCOLL_API bool zcoll_included(const zcoll_set_t *set);

/* The set's ranks, ascending, and its name ("" for none). They live as long as the handle. */
ZCOLL_API zcoll_set_spec_t zcoll_set_spec(const zcoll_set_t *set);

/* Fail the set on every member with this status (ZCOLL_OK stands for ZCOLL_EABORTED) and reason.
 * Does not wait. */
ZCOLL_API zcoll_status_t zcoll_abort(zcoll_set_t *set, zcoll_status_t status, const char *reason);

/* ---- Collectives ----
 *
 * Every member of the set makes the same call. Counts are in elements, and may be 0. Roots and
 * peers are world ranks; blocks and lists of counts are in set order, without gaps.
 * A call works in place if `send` equals `recv`, or if the smaller of them is this rank's block
 * of the larger; buffers that overlap otherwise are refused. Every rank gets the same bits.
 *
 * After ZCOLL_EINVAL nothing has happened. Any other failure fails the set for all its members:
 * the output is undefined, and later calls on the set return the same cause at once. Buffers are
 * never touched after the call has returned, or its request is done. */

ZCOLL_API zcoll_status_t zcoll_allreduce(zcoll_set_t *set, const void *send, void *recv,
                                         size_t count, zcoll_type_t type, zcoll_op_t op,
                                         const zcoll_options_t *options);

/* `recv` is used on the root alone. */
ZCOLL_API zcoll_status_t zcoll_reduce(zcoll_set_t *set, const void *send, void *recv, size_t count,
                                      zcoll_type_t type, zcoll_op_t op, int root,
                                      const zcoll_options_t *options);

ZCOLL_API zcoll_status_t zcoll_broadcast(zcoll_set_t *set, void *buffer, size_t count,
                                         zcoll_type_t type, int root,
                                         const zcoll_options_t *options);

ZCOLL_API zcoll_status_t zcoll_barrier(zcoll_set_t *set, const zcoll_options_t *options);

/* Where `send` equals `recv` in an all-gather or gather, the input is this rank's block of it;
 * in a reduce-scatter or scatter, the output is. */
ZCOLL_API zcoll_status_t zcoll_allgather(zcoll_set_t *set, const void *send, void *recv,
                                         size_t count_per_rank, zcoll_type_t type,
                                         const zcoll_options_t *options);
ZCOLL_API zcoll_status_t zcoll_allgatherv(zcoll_set_t *set, const void *send, void *recv,
                                          const size_t *counts, zcoll_type_t type,
                                          const zcoll_options_t *options);

/* An all-gather for ranks that know only their own count. On success `counts` holds every
 * member's, and *recv the blocks, for the caller to free(). */
ZCOLL_API zcoll_status_t zcoll_allgather_discover(zcoll_set_t *set, const void *send, size_t count,
                                                  void **recv, size_t *counts, zcoll_type_t type,
                                                  const zcoll_options_t *options);

ZCOLL_API zcoll_status_t zcoll_reduce_scatter(zcoll_set_t *set, const void *send, void *recv,
                                              size_t count_per_rank, zcoll_type_t type,
                                              zcoll_op_t op, const zcoll_options_t *options);
ZCOLL_API zcoll_status_t zcoll_reduce_scatterv(zcoll_set_t *set, const void *send, void *recv,
                                               const size_t *counts, zcoll_type_t type,
                                               zcoll_op_t op, const zcoll_options_t *options);

/* The buffer of all blocks, and its counts, are used on the root alone. */
ZCOLL_API zcoll_status_t zcoll_gather(zcoll_set_t *set, const void *send, void *recv,
                                      size_t count_per_rank, zcoll_type_t type, int root,
                                      const zcoll_options_t *options);
ZCOLL_API zcoll_status_t zcoll_gatherv(zcoll_set_t *set, const void *send, size_t send_count,
                                       void *recv, const size_t *recv_counts, zcoll_type_t type,
                                       int root, const zcoll_options_t *options);
ZCOLL_API zcoll_status_t zcoll_scatter(zcoll_set_t *set, const void *send, void *recv,
                                       size_t count_per_rank, zcoll_type_t type, int root,
                                       const zcoll_options_t *options);
ZCOLL_API zcoll_status_t zcoll_scatterv(zcoll_set_t *set, const void *send,
                                        const size_t *send_counts, void *recv, size_t recv_count,
                                        zcoll_type_t type, int root,
                                        const zcoll_options_t *options);

/* The uneven form works in place only where the two lists are equal. */
ZCOLL_API zcoll_status_t zcoll_alltoall(zcoll_set_t *set, const void *send, void *recv,
                                        size_t count_per_rank, zcoll_type_t type,
                                        const zcoll_options_t *options);
ZCOLL_API zcoll_status_t zcoll_alltoallv(zcoll_set_t *set, const void *send,
                                         const size_t *send_counts, void *recv,
                                         const size_t *recv_counts, zcoll_type_t type,
                                         const zcoll_options_t *options);

/* Many tensors in one exchange, with no copy to pack them. Tensors must not overlap each other.
 * A broadcast works on `recv` and ignores `send`. */
typedef struct {
    const void *send;
    void *recv;
    size_t count;
} zcoll_tensor_t;

ZCOLL_API zcoll_status_t zcoll_allreduce_grouped(zcoll_set_t *set, const zcoll_tensor_t *tensors,
                                                 size_t tensor_count, zcoll_type_t type,
                                                 zcoll_op_t op, const zcoll_options_t *options);
ZCOLL_API zcoll_status_t zcoll_broadcast_grouped(zcoll_set_t *set, const zcoll_tensor_t *tensors,
                                                 size_t tensor_count, zcoll_type_t type, int root,
                                                 const zcoll_options_t *options);

/* Messages to another rank with one tag arrive in order, and the two sides must agree on count and
 * type. A send of up to 32 KiB needs no receive to be waiting, until 16 MiB of them are unreceived;
 * once the link is full, it does need the peer to be waiting in some call.
 * `source` may be ZCOLL_ANY_RANK; `sender`, unless NULL, gets the rank once the call is done. */
ZCOLL_API zcoll_status_t zcoll_send(zcoll_set_t *set, const void *buffer, size_t count,
                                    zcoll_type_t type, int destination, uint64_t tag,
                                    const zcoll_options_t *options);
ZCOLL_API zcoll_status_t zcoll_recv(zcoll_set_t *set, void *buffer, size_t count, zcoll_type_t type,
                                    int source, uint64_t tag, int *sender,
                                    const zcoll_options_t *options);

/* ---- Requests ---- */

/* Whether the call is done, well or not. Does not block. */
ZCOLL_API bool zcoll_request_test(zcoll_request_t *request);

/* Wait until the call is done and return its status. May be repeated. */
ZCOLL_API zcoll_status_t zcoll_request_wait(zcoll_request_t *request);

/* End the call now, unless it is done. Peers may hold part of its data, so this fails the set
 * with ZCOLL_EABORTED; only a receive that no message has matched goes without harm. */
ZCOLL_API void zcoll_request_cancel(zcoll_request_t *request);

/* A descriptor that is readable once the call is done, or -1 on failure. Poll it; do not read or
 * close it. */
ZCOLL_API int zcoll_request_fd(zcoll_request_t *request);

/* Free the request, cancelling it first if it is not done. Accepts an empty handle. */
ZCOLL_API void zcoll_request_destroy(zcoll_request_t **request);

#ifdef __cplusplus
}
#endif

#include "zcoll/broker.h"
#include "zcoll/checkpoint.h"
#include "zcoll/elastic.h"
#include "zcoll/evaluator.h"
#include "zcoll/memory.h"
#include "zcoll/plan.h"
#include "zcoll/ps.h"
#include "zcoll/roles.h"

#endif
