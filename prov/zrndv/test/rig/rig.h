/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The rig runs several endpoints in one thread, deterministically, for the protocol tests and the
 * fuzzers. This header has its base: checks, a simulated clock, and faults that are injected at a
 * chosen step. The linker's --wrap gives the provider the rig's clock and allocator.
 */
#ifndef ZRNDV_TEST_RIG_RIG_H
#define ZRNDV_TEST_RIG_RIG_H

#include <limits.h>

#include "base/base.h"

/* Aborts, which is a failure to Criterion and to libFuzzer alike. */
#define CHECK(condition, ...) ((condition) ? (void)0 : rig_fail(__FILE__, __LINE__, __VA_ARGS__))
/* For a call that returns 0 or an error code. */
#define MUST(call) rig_must(__FILE__, __LINE__, #call, call)

_Noreturn void rig_fail(const char *file, int line, const char *format, ...)
	__attribute__((format(printf, 3, 4)));
void rig_must(const char *file, int line, const char *call, ssize_t result);
/* Names the case in hand, for the message of a failed check. */
void rig_case(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Ends a test that hangs. Criterion's own timeout leaks, which a sanitizer reports. */
void rig_watchdog(void);

/* Zeroed memory, for the rig's own use: FAULT_MEMORY does not affect it. */
void *rig_alloc(size_t size);
uint64_t rig_random(uint64_t *state);

/* Advances the simulated clock, which also moves 10 us whenever the provider reads it. */
void clock_skip(uint64_t ns);
/* The real monotonic clock, in nanoseconds. */
uint64_t clock_real(void);
/* If set, it runs in place of sched_yield. */
extern void (*rig_on_yield)(void);

enum fault {
	FAULT_FULL,   /* the NIC has no room for a frame, a get or a put */
	FAULT_DELAY,  /* a poll brings nothing */
	FAULT_REFUSE, /* a registration is refused */
	FAULT_FAIL,   /* a get or a put fails, and leaves rubbish */
	FAULT_BREAK,  /* the link fails, and loses what is on it */
	FAULT_MEMORY, /* an allocation fails */
	FAULT_KINDS
};

enum { FAULT_FOREVER = INT_MAX };

/* Schedules a fault: the next `after` events of this kind succeed, and then `times` fail. */
void fault_plan(enum fault kind, unsigned int after, unsigned int times);
/* Called at each event that a fault of this kind could spoil. True if this one must fail. */
bool fault_strikes(enum fault kind);
/* How many faults of this kind have struck since faults_clear. */
unsigned int fault_count(enum fault kind);
void faults_clear(void);

#endif
