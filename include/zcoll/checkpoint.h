/* Checkpoints: named arrays in safetensors files, committed atomically. Part of <zcoll.h>; include
 * that. */
#ifndef ZCOLL_CHECKPOINT_H
#define ZCOLL_CHECKPOINT_H

#include "../zcoll.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { ZCOLL_MAX_DIMS = 8, ZCOLL_MAX_SHARDS = 4096 };

/* Elements in row-major order. Rows are counted along shape[0]; with no dims there is one. */
typedef struct {
    const char *name; /* UTF-8 */
    zcoll_type_t type;
    int dims;
    size_t shape[ZCOLL_MAX_DIMS];
    void *data;
    const char *note; /* UTF-8 text that is stored with the array, or NULL */
} zcoll_array_t;

typedef struct {
    uint64_t number; /* 1, 2, ... in the order of commits to its folder; 0: there is none */
    uint64_t step;
    bool final;
    char name[40];     /* within the folder, such as "zcoll-checkpoint-000012" */
    char skipped[512]; /* what is wrong with newer ones that were passed over, or "" */
} zcoll_checkpoint_info_t;

typedef struct {
    uint64_t step; /* below 2^63 */
    bool final;    /* training has ended */
    int keep;      /* how many checkpoints stay in the folder; 0: three; -1: all */
} zcoll_save_options_t;

/* Any function here may return:
 *   ZCOLL_EPROTO     the checkpoint is damaged; the message names it and the file
 *   ZCOLL_EMISMATCH  a later version of the format, or arrays other than those asked for
 *   ZCOLL_ESYSTEM    the file system refused */

/* ---- Jobs in which every rank holds the same arrays ----
 *
 * Every member of the set makes the call, and all get the same result. Only the set's first rank
 * touches the folder, and its failure there does not fail the set. `set` is NULL for a process on
 * its own, `folder` for the variable ZCOLL_CHECKPOINTS, and `info` if it is of no interest. */

/* On success the checkpoint is on disk. The folder is made if need be, and has one writer. */
ZCOLL_API zcoll_status_t zcoll_checkpoint_save(zcoll_set_t *set, const char *folder,
                                               const zcoll_array_t *arrays, size_t count,
                                               const zcoll_save_options_t *options,
                                               zcoll_checkpoint_info_t *info);

/* Fill the arrays from the checkpoint that zcoll_checkpoint_open_newest() picks, and warn of any
 * that it skips. With no checkpoint, `info` is all zero and the arrays stay as they are; so they do
 * if one of them is missing from it or has another type or shape. */
ZCOLL_API zcoll_status_t zcoll_checkpoint_resume(zcoll_set_t *set, const char *folder,
                                                 const zcoll_array_t *arrays, size_t count,
                                                 zcoll_checkpoint_info_t *info);

/* ---- Reading. A checkpoint stays readable while it is open, whatever its writer prunes. ---- */

typedef struct zcoll_checkpoint zcoll_checkpoint_t;

/* The newest whole checkpoint with a number above `after`; every byte is checked. If there is none
 * at all, or no folder, that is ZCOLL_OK and NULL. If all are damaged, it is ZCOLL_EPROTO. One of
 * a later format is never skipped. */
ZCOLL_API zcoll_status_t zcoll_checkpoint_open_newest(zcoll_checkpoint_t **checkpoint,
                                                      const char *folder, uint64_t after);

/* Checks only the headers; each read checks the arrays' parts that it touches.
 * ZCOLL_EINVAL if the folder has no checkpoint of this number. */
ZCOLL_API zcoll_status_t zcoll_checkpoint_open(zcoll_checkpoint_t **checkpoint, const char *folder,
                                               uint64_t number);

/* Accepts an empty handle. */
ZCOLL_API void zcoll_checkpoint_destroy(zcoll_checkpoint_t **checkpoint);

/* What these return lives as long as the handle. Arrays are in the order of their names, and their
 * `data` is NULL. A name that is not there gives NULL. */
ZCOLL_API const zcoll_checkpoint_info_t *
zcoll_checkpoint_info(const zcoll_checkpoint_t *checkpoint);
ZCOLL_API const zcoll_array_t *zcoll_checkpoint_arrays(const zcoll_checkpoint_t *checkpoint,
                                                       size_t *count);
ZCOLL_API const zcoll_array_t *zcoll_checkpoint_find(const zcoll_checkpoint_t *checkpoint,
                                                     const char *name);

/* Copy rows of an array, however it was sharded. */
ZCOLL_API zcoll_status_t zcoll_checkpoint_read_rows(zcoll_checkpoint_t *checkpoint,
                                                    const char *name, size_t first_row,
                                                    size_t row_count, void *into);

/* Fill whole arrays. Nothing is written unless every name, type and shape is as stored. */
ZCOLL_API zcoll_status_t zcoll_checkpoint_read(zcoll_checkpoint_t *checkpoint,
                                               const zcoll_array_t *arrays, size_t count);

#ifdef __cplusplus
}
#endif

#endif
