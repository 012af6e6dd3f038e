/* What the files of this folder share about reaching a call's buffers. */
#pragma once

#include "collectives/engine/state.h"

/* ---- memory.c, lending.c, staging.c ---- */

/* Decide the call's access. False while it waits for its stream or its peers; then call again. */
bool zcoll_memory_begin(zcoll_engine_t *engine, zcoll_call_t *call);
void zcoll_memory_end(zcoll_engine_t *engine, zcoll_call_t *call, bool failed);

/* Whether the call's lane has done its work up to a mark, or all of it. A fault fails the set. */
bool zcoll_lane_reached(zcoll_engine_t *engine, zcoll_call_t *call, uint64_t mark);
bool zcoll_lane_drained(zcoll_engine_t *engine, zcoll_call_t *call);

void zcoll_lending_begin(zcoll_engine_t *engine, zcoll_call_t *call);
bool zcoll_lending_settle(zcoll_engine_t *engine, zcoll_call_t *call);
bool zcoll_drop_offer(zcoll_engine_t *engine, zcoll_call_t *call, zcoll_flow_t *flow);
void zcoll_lending_end(zcoll_call_t *call, bool failed);

/* False if the member is known to have taken its buffers back. The call then waits to hear why. */
bool zcoll_loan_stands(zcoll_engine_t *engine, zcoll_call_t *call, int member);
void zcoll_read_lent(zcoll_call_t *call, const zcoll_step_t *step);
void zcoll_forget_lender(zcoll_peer_t *peer);

/* A mapping keeps a dead rank's memory alive. This waits for calls that may be reading it. */
void zcoll_forget_departed_lenders(zcoll_engine_t *engine);

/* Make this window the call's schedule, and begin to fetch the next. False without memory. */
bool zcoll_staging_turn(zcoll_call_t *call, size_t window);

/* Send the window's output to the device, unless that is done. */
void zcoll_staging_store(zcoll_call_t *call);
void zcoll_staging_free(zcoll_staging_t *staging);

/* ---- offload.c ---- */

/* Let NCCL make the call, if all ranks can; its access then says so. False until that is settled.
 */
bool zcoll_offload(zcoll_engine_t *engine, zcoll_call_t *call);
void zcoll_offload_end(zcoll_group_t *group);

/* Before the calls of failed sets are finished, and also where they have none. */
void zcoll_offload_abort_failed(zcoll_engine_t *engine);

/* Scripts know nothing of the hint, so a call in a set with one goes without. */
void zcoll_offload_check_hint(const zcoll_engine_t *engine, zcoll_call_t *call);
