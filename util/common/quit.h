/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * How a child process ends early, be it taking a sample for zrndv_perf or making a trial for
 * zrndv_info. Its exit status, an `enum outcome`, tells its parent why.
 */
#ifndef COMMON_QUIT_H
#define COMMON_QUIT_H

enum outcome {
	OUTCOME_DONE,
	OUTCOME_FAILED,
	OUTCOME_PEER_LEFT = 76, /* the other process left, and has said why */
	OUTCOME_UNSUPPORTED,
};

/* Names the sample or the trial in messages. */
extern char quit_subject[];
enum { QUIT_SUBJECT_MAX = 600 };

/* A NULL format prints nothing. */
_Noreturn void quit(enum outcome outcome, const char *format, ...)
	__attribute__((format(printf, 2, 3)));

#endif
