/* SPDX-License-Identifier: BSD-2-Clause */
/* How a rank ends early. Its status tells the process that started it what became of the sample. */
#ifndef COMMON_QUIT_H
#define COMMON_QUIT_H

enum outcome {
	OUTCOME_DONE,
	OUTCOME_FAILED,
	OUTCOME_DESERTED = 76, /* the other rank left, and has said why */
	OUTCOME_UNSUPPORTED,
};

/* Names the sample in messages. */
extern char quit_subject[];
enum { QUIT_SUBJECT_MAX = 600 };

/* A NULL format prints nothing. */
_Noreturn void quit(enum outcome outcome, const char *format, ...)
	__attribute__((format(printf, 2, 3)));

#endif
