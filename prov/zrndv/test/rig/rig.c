/* SPDX-License-Identifier: BSD-2-Clause */
/* The rig's checks, simulated clock, failing allocator and schedule of faults. See rig.h. */
#include "rig/rig.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { WATCHDOG_SECONDS = 180 };
#define CLOCK_STEP (10 * ZRNDV_US)

void *__real_malloc(size_t size);
void *__real_calloc(size_t count, size_t size);
void *__real_reallocarray(void *old, size_t count, size_t size);
void *__real_aligned_alloc(size_t alignment, size_t size);
int __real_clock_gettime(clockid_t clock, struct timespec *time);

static struct {
	unsigned int after, times, count;
} plans[FAULT_KINDS];

static char case_name[256];
static uint64_t now = ZRNDV_SEC;
void (*rig_on_yield)(void);

/* To stdout, since the fuzzers close stderr against the provider's alerts. */
void rig_fail(const char *file, int line, const char *format, ...)
{
	va_list args;

	printf("%s:%d: %s%s", file, line, case_name, *case_name ? ": " : "");
	va_start(args, format);
	vprintf(format, args);
	va_end(args);
	puts("");
	fflush(stdout);
	abort();
}

void rig_must(const char *file, int line, const char *call, ssize_t result)
{
	if (result)
		rig_fail(file, line, "%s: %s", call, fi_strerror((int)-result));
}

void rig_case(const char *format, ...)
{
	va_list args;

	va_start(args, format);
	vsnprintf(case_name, sizeof(case_name), format, args);
	va_end(args);
}

void rig_watchdog(void)
{
	alarm(WATCHDOG_SECONDS);
}

void *rig_alloc(size_t size)
{
	void *memory = __real_calloc(1, size);

	CHECK(memory, "out of memory");
	return memory;
}

uint64_t rig_random(uint64_t *state)
{
	uint64_t mixed = *state += UINT64_C(0x9e3779b97f4a7c15);

	mixed = (mixed ^ mixed >> 32) * UINT64_C(0xd6e8feb86659fd93);
	mixed = (mixed ^ mixed >> 32) * UINT64_C(0xd6e8feb86659fd93);
	return mixed ^ mixed >> 32;
}

void clock_skip(uint64_t ns)
{
	now += ns;
}

uint64_t clock_real(void)
{
	struct timespec time;

	__real_clock_gettime(CLOCK_MONOTONIC, &time);
	return (uint64_t)time.tv_sec * ZRNDV_SEC + (uint64_t)time.tv_nsec;
}

int __wrap_clock_gettime(clockid_t clock, struct timespec *time)
{
	now += CLOCK_STEP;
	*time = (struct timespec){ (time_t)(now / ZRNDV_SEC), (long)(now % ZRNDV_SEC) };
	return 0;
}

/* Both endpoints run in this thread, so there is nobody to yield to. */
int __wrap_sched_yield(void)
{
	if (rig_on_yield)
		rig_on_yield();
	return 0;
}

void fault_plan(enum fault kind, unsigned int after, unsigned int times)
{
	plans[kind].after = after;
	plans[kind].times = times;
}

bool fault_strikes(enum fault kind)
{
	if (!plans[kind].times)
		return false;
	if (plans[kind].after) {
		plans[kind].after--;
		return false;
	}
	plans[kind].times--;
	plans[kind].count++;
	return true;
}

unsigned int fault_count(enum fault kind)
{
	return plans[kind].count;
}

void faults_clear(void)
{
	memset(plans, 0, sizeof(plans));
}

static bool denied(void)
{
	if (!fault_strikes(FAULT_MEMORY))
		return false;
	errno = ENOMEM;
	return true;
}

void *__wrap_malloc(size_t size)
{
	return denied() ? NULL : __real_malloc(size);
}

void *__wrap_calloc(size_t count, size_t size)
{
	return denied() ? NULL : __real_calloc(count, size);
}

void *__wrap_reallocarray(void *old, size_t count, size_t size)
{
	return denied() ? NULL : __real_reallocarray(old, count, size);
}

void *__wrap_aligned_alloc(size_t alignment, size_t size)
{
	return denied() ? NULL : __real_aligned_alloc(alignment, size);
}
