/* Where a set's members sit, and the rings and trees that follow. Every member works out the same
 * layout from the roster. Members are named by their positions in the set. */
#pragma once

#include "collectives/arguments.h"
#include "messages/member.h"

/* Runs of consecutive seats. */
typedef struct {
    int count;
    int *start;   /* [count + 1] */
    int *of_seat; /* [size] */
    int *heads;   /* [count]: the member in each run's first seat */
} zcoll_runs_t;

/* Members take seats so that those of a task (a process) are adjacent, and so are the tasks of a
 * node (the devices that share memory). */
typedef struct {
    int size, self;
    int *seated;  /* the member in each seat */
    int *seat_of; /* each member's seat */
    zcoll_runs_t tasks, nodes;
    bool basic;
    int crowded_cores;    /* how many all of them share, if too few; else 0 */
    bool crowded;         /* some member shares its cores */
    size_t chunk_size;    /* bytes that one step handles */
    size_t uncached_size; /* from here on, a buffer of this rank leaves the caches between calls */
} zcoll_layout_t;

/* `members` are the roster's, by world rank. NULL without memory; else to free(). */
zcoll_layout_t *zcoll_layout_new(const zcoll_members_t *set, const zcoll_member_t *members);

/* Some members, in order. */
typedef struct {
    const int *members;
    int size;
    int self; /* an index; -1 if this rank is not among them */
} zcoll_team_t;

zcoll_team_t zcoll_team_of_all(const zcoll_layout_t *layout);
zcoll_team_t zcoll_team_of_node(const zcoll_layout_t *layout);
zcoll_team_t zcoll_team_of_heads(const zcoll_layout_t *layout);

/* ---- Rings ---- */

typedef struct {
    int size;
    int place; /* this rank's */
    int next, previous;
} zcoll_ring_t;

zcoll_ring_t zcoll_ring_of_team(const zcoll_team_t *team);

/* An offset turns each task's devices by that many places, and reverses them if negative. */
int zcoll_subdiv_member(const zcoll_layout_t *layout, int offset, int place);
zcoll_ring_t zcoll_subdiv_ring(const zcoll_layout_t *layout, int offset);

/* The offsets for an all-reduce of `bytes` that names none. Returns how many. */
int zcoll_subdiv_offsets(int offsets[ZCOLL_MAX_SUBDIVS], const zcoll_layout_t *layout, size_t bytes,
                         int max_per_device);

/* ---- Trees ---- */

typedef struct {
    int parent; /* -1 at the root */
    int child_count;
    int children[8]; /* up to four in each of two levels */
} zcoll_tree_t;

/* This rank's links in the binary tree over a team, whose root is an index. */
zcoll_tree_t zcoll_tree_of_team(const zcoll_team_t *team, int root);

/* A member's links in a tree between nodes and one within each; on one node, between its tasks. */
zcoll_tree_t zcoll_tree_of_layout(const zcoll_layout_t *layout, int member, int root);
