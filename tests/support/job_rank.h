/* A rank that a test can pause. A test program becomes one when it is given an argument. */
#pragma once

#define JOB_PAYLOAD "the weights of the model"

/* Prints "started", sums, prints "formed" and waits for the end of stdin. Then it sums again and
 * takes JOB_PAYLOAD from rank 0. A failure prints "STATUS: message" and returns 1.
 * In the environment, TIMEOUT is the seconds for a call, and SALT makes a job's sums its own. */
int job_rank_main(void);
