/* The course of a chaos run. Each round does one or two faults, lets the job go on where it can,
 * mends everything, and waits until all ranks train together again. */
#include "tests/support/chaos_stage.h"

#include "support/basics.h"

#include <unistd.h>

enum { PATIENCE_SECONDS = 60, STEPS_OF_PROOF = 5, MAX_JITTER_MICROSECONDS = 3000 };

typedef enum { KILL, STOP, RESTART, PARTITION, SEVER, BROKER_RESTART, KIND_COUNT } fault_t;

typedef struct {
    chaos_stage_t stage;
    unsigned short random[3];
    int faults, during_regroup;
    long audited; /* generation */
    long steps_before[CHAOS_RANKS];
} chaos_t;

static int draw(chaos_t *self, int choices)
{
    return (int)(erand48(self->random) * choices);
}

/* Shared memory needs one host: not the broker's, so that there is something to cut. */
static int draw_host(chaos_t *self)
{
    const int host = draw(self, CHAOS_HOSTS);
    return self->stage.plan->link == ZCOLL_LINK_SHM ? CHAOS_BROKER_HOST + 1 : host;
}

static void await(chaos_t *self, bool (*condition)(const chaos_t *), const char *hang)
{
    for (int slot = 0; slot < CHAOS_RANKS; slot++)
        self->steps_before[slot] = self->stage.ledger->slots[slot].step;
    const double deadline = zcoll_now() + PATIENCE_SECONDS;
    while (!condition(self)) {
        stage_check(&self->stage);
        if (zcoll_now() > deadline)
            stage_fail(&self->stage, hang);
        usleep(200);
    }
}

/* ---- What the job owes ---- */

static bool is_able(const chaos_stage_t *stage, const chaos_process_t *rank)
{
    return rank->pid > 0 && !rank->stopped &&
           (rank->host == CHAOS_BROKER_HOST ||
            !(stage->cut_off[rank->host] || stage->cut_off[CHAOS_BROKER_HOST]));
}

static int count_able(const chaos_stage_t *stage)
{
    int able = 0;
    for (int slot = 0; slot < CHAOS_RANKS; slot++)
        able += is_able(stage, &stage->ranks[slot]);
    return able;
}

static bool is_member(const chaos_generation_t *generation, pid_t pid)
{
    for (int rank = 0; rank < CHAOS_RANKS; rank++)
        if (generation->holders[rank] == pid)
            return true;
    return false;
}

/* The majority is that of the newest generation, which a busy machine may have made small. */
static bool must_go_on(const chaos_stage_t *stage)
{
    const chaos_generation_t *newest =
        &stage->ledger->generations[stage->ledger->newest_generation];
    int able_members = 0;
    for (const chaos_process_t *rank = stage->ranks; rank < stage->ranks + CHAOS_RANKS; rank++)
        able_members += is_able(stage, rank) && is_member(newest, rank->pid);
    return stage->broker.pid > 0 && !stage->severed && count_able(stage) >= stage->plan->min_size &&
           2 * able_members > newest->size - 1;
}

static bool all_able_ranks_train(const chaos_t *self)
{
    const chaos_stage_t *stage = &self->stage;
    for (int i = 0; i < CHAOS_RANKS; i++) {
        const chaos_slot_t *slot = &stage->ledger->slots[i];
        if (is_able(stage, &stage->ranks[i]) &&
            (slot->regrouping || slot->asked_to_regroup || slot->size != count_able(stage) ||
             slot->generation != stage->ledger->newest_generation ||
             slot->step < self->steps_before[i] + STEPS_OF_PROOF))
            return false;
    }
    return true;
}

static bool goes_on_or_need_not(const chaos_t *self)
{
    return all_able_ranks_train(self) || !must_go_on(&self->stage);
}

static bool some_rank_regroups(const chaos_t *self)
{
    for (int slot = 0; slot < CHAOS_RANKS; slot++)
        if (self->stage.ranks[slot].pid > 0 && self->stage.ledger->slots[slot].regrouping)
            return true;
    return false;
}

/* This can be told only of generations whose members have all signed in. */
static bool usurps(const chaos_stage_t *stage, const chaos_generation_t *old,
                   const chaos_generation_t *next)
{
    int kept = 0, signed_in[2] = {0};
    bool absentee_lives = false;
    for (int i = 0; i < CHAOS_RANKS; i++) {
        const pid_t pid = stage->ranks[i].pid;
        absentee_lives |= is_member(old, pid) && !is_member(next, pid);
        kept += old->holders[i] && is_member(next, old->holders[i]);
        signed_in[0] += old->holders[i] != 0;
        signed_in[1] += next->holders[i] != 0;
    }
    return signed_in[0] == old->size - 1 && signed_in[1] == next->size - 1 && absentee_lives &&
           2 * kept <= signed_in[0];
}

static void audit(chaos_t *self)
{
    const chaos_ledger_t *ledger = self->stage.ledger;
    const char *flaw = chaos_ledger_flaw(ledger);
    for (; !flaw && self->audited < ledger->newest_generation; self->audited++)
        if (usurps(&self->stage, &ledger->generations[self->audited],
                   &ledger->generations[self->audited + 1]))
            flaw = "a minority formed a generation while the others lived";
    if (flaw)
        stage_fail(&self->stage, flaw);
}

/* ---- Faults ---- */

static int draw_running_rank(chaos_t *self)
{
    int slot = draw(self, CHAOS_RANKS);
    while (self->stage.ranks[slot].pid == 0 || self->stage.ranks[slot].stopped)
        slot = (slot + 1) % CHAOS_RANKS;
    return slot;
}

static void inflict(chaos_t *self, fault_t fault)
{
    chaos_stage_t *stage = &self->stage;
    const int slot = draw_running_rank(self);
    int host = draw(self, CHAOS_HOSTS);
    usleep((useconds_t)draw(self, MAX_JITTER_MICROSECONDS));
    self->faults++;
    self->during_regroup += some_rank_regroups(self);

    if (fault == KILL || fault == RESTART) {
        stage_kill(stage, &stage->ranks[slot]);
        if (fault == RESTART)
            stage_start_rank(stage, slot, stage->ranks[slot].host, false);
    } else if (fault == STOP) {
        stage_set_stopped(stage, &stage->ranks[slot], true);
    } else if (fault == SEVER && !stage->severed) {
        stage_set_severed(stage, true);
    } else if (fault == BROKER_RESTART) {
        if (stage->broker.pid == 0)
            stage_start_broker(stage);
        stage_kill(stage, &stage->broker);
        if (draw(self, 2))
            stage_start_broker(stage);
    } else {
        while (stage->cut_off[host])
            host = (host + 1) % CHAOS_HOSTS;
        stage_set_cut_off(stage, host, true);
    }
}

/* A regroup with nobody lost is over in a moment, so this may miss it; the totals tell. */
static void reach_regroup(chaos_t *self)
{
    const chaos_plan_t *plan = self->stage.plan;
    const int slot = draw_running_rank(self);
    if (draw(self, 2) || self->stage.broker.pid == 0) {
        stage_note(&self->stage, "ask pid %d to regroup", self->stage.ranks[slot].pid);
        self->stage.ledger->slots[slot].asked_to_regroup = true;
    }
    const double deadline = zcoll_now() + 2 * plan->peer_timeout;
    while (!some_rank_regroups(self) && zcoll_now() < deadline)
        usleep(50);
}

/* Briefly, about as long as the peer timeout, or until the job has gone on without the victims. */
static void hold(chaos_t *self)
{
    const double timeout = self->stage.plan->peer_timeout;
    const int choice = draw(self, 4);
    const double fraction = erand48(self->random);
    if (choice >= 2 && must_go_on(&self->stage))
        await(self, goes_on_or_need_not, "the job does not go on without those that it lost");
    else
        usleep((useconds_t)(1e6 * timeout * (choice == 0 ? fraction / 4 : 0.75 + fraction)));
}

static void mend(chaos_t *self)
{
    chaos_stage_t *stage = &self->stage;
    const int first = draw(self, CHAOS_RANKS);
    if (stage->severed)
        stage_set_severed(stage, false);
    for (int host = 0; host < CHAOS_HOSTS; host++)
        if (stage->cut_off[host])
            stage_set_cut_off(stage, host, false);
    if (stage->broker.pid == 0)
        stage_start_broker(stage);
    for (int i = 0; i < CHAOS_RANKS; i++) {
        const int slot = (first + i) % CHAOS_RANKS, host = draw_host(self);
        const bool as_newcomer = draw(self, 2);
        if (stage->ranks[slot].stopped)
            stage_set_stopped(stage, &stage->ranks[slot], false);
        else if (stage->ranks[slot].pid == 0)
            stage_start_rank(stage, slot, host, as_newcomer);
    }
}

static void play_round(chaos_t *self, int round)
{
    const chaos_plan_t *plan = self->stage.plan;
    const int form = draw(self, 4);
    if (form == 0)
        reach_regroup(self);
    inflict(self, (fault_t)((plan->seed + (unsigned)round) % KIND_COUNT));
    if (form == 1 && self->faults < plan->faults) {
        reach_regroup(self);
        /* Severed hosts may wear the job down to two, and one of two is no majority. */
        const fault_t second = (fault_t)draw(self, KIND_COUNT);
        inflict(self, self->stage.severed && (second == KILL || second == RESTART) ? STOP : second);
    }
    hold(self);
    mend(self);
    await(self, all_able_ranks_train, "the job does not come together again");
    audit(self);
}

void chaos_run(void **state, const chaos_plan_t *plan)
{
    chaos_t self = {.random = {(unsigned short)plan->link, (unsigned short)plan->seed,
                               (unsigned short)(plan->seed >> 16)}};
    chaos_stage_t *stage = &self.stage;
    stage_open(stage, state, plan);
    for (int slot = 0; slot < CHAOS_RANKS; slot++)
        stage_start_rank(stage, slot, draw_host(&self), false);
    await(&self, all_able_ranks_train, "the job does not start");
    for (int round = 0; self.faults < plan->faults; round++)
        play_round(&self, round);

    const long generations = stage->ledger->newest_generation, steps = stage->ledger->slots->step;
    stage_close(stage);
    print_message("seed %u: %d faults (%d during a regroup), %ld regroups, %ld steps, %.1f s\n",
                  plan->seed, self.faults, self.during_regroup, generations, steps,
                  zcoll_now() - stage->began);
}
