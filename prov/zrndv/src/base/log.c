/* SPDX-License-Identifier: BSD-2-Clause */
/* Formatting log lines and alerts, and keeping threads out of libfabric's log once it is gone. */
#include "base/log.h"

#include <ctype.h>
#include <sched.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>

enum { TEXT_MAX = 1024 };

/* How long zrndv_log_close waits for the threads that are writing a line. */
#define CLOSE_TIMEOUT ZRNDV_SEC

struct fi_provider zrndv_prov = { .name = "zrndv" };

static atomic_bool closed;
static atomic_uint writers; /* the threads that are inside fi_log */

/* Formats a line with each control character replaced by "?", and returns a hash of it. */
static uint64_t format_line(char text[TEXT_MAX], const char *format, va_list args)
{
	uint64_t hash = 1;

	vsnprintf(text, TEXT_MAX, format, args);
	for (char *c = text; *c; c++) {
		if (iscntrl((unsigned char)*c))
			*c = '?';
		hash = hash * 131 + (unsigned char)*c;
	}
	return hash;
}

static bool is_wanted(enum fi_log_level level)
{
	return !closed && fi_log_enabled(&zrndv_prov, level, FI_LOG_CORE);
}

static void write_line(enum fi_log_level level, const char *func, int line, int err,
		       const char *format, va_list args)
{
	char text[TEXT_MAX];
	int saved_errno = errno;

	format_line(text, format, args);
	/*
	 * Count first and test `closed` after: zrndv_log_close does the reverse, so either it waits
	 * for this thread or this thread sees that the log is closed.
	 */
	writers++;
	if (!closed && err)
		fi_log(&zrndv_prov, level, FI_LOG_CORE, func, line, "refused %s (%s)\n", text,
		       fi_strerror(-err));
	else if (!closed)
		fi_log(&zrndv_prov, level, FI_LOG_CORE, func, line, "%s\n", text);
	writers--;
	errno = saved_errno;
}

void zrndv_log(enum fi_log_level level, const char *func, int line, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	if (is_wanted(level))
		write_line(level, func, line, 0, format, args);
	va_end(args);
}

void zrndv_log_refusal(int err, const char *func, int line, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	if (is_wanted(FI_LOG_WARN))
		write_line(FI_LOG_WARN, func, line, err, format, args);
	va_end(args);
}

void zrndv_log_close(void)
{
	/* A writer may never finish: a forked child inherits the count, but not the thread. */
	uint64_t deadline = zrndv_now() + CLOSE_TIMEOUT;

	closed = true;
	while (writers && zrndv_now() < deadline)
		sched_yield();
}

void zrndv_alert(const char *format, ...)
{
	static _Atomic uint64_t last;
	char text[TEXT_MAX];
	int saved_errno = errno;
	uint64_t hash;
	va_list args;

	va_start(args, format);
	hash = format_line(text, format, args);
	va_end(args);
	if (atomic_exchange(&last, hash) != hash)
		fprintf(stderr, "zrndv: %s\n", text);
	errno = saved_errno;
}
