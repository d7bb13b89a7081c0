/* SPDX-License-Identifier: BSD-2-Clause */
#include "base/log.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>

enum { TEXT_MAX = 1024 };

struct fi_provider zrndv_prov = { .name = "zrndv" };

/* Returns a hash of the text. */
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

void zrndv_log(enum fi_log_level level, const char *func, int line, const char *format, ...)
{
	char text[TEXT_MAX];
	int saved_errno = errno;
	va_list args;

	if (!fi_log_enabled(&zrndv_prov, level, FI_LOG_CORE))
		return;
	va_start(args, format);
	format_line(text, format, args);
	va_end(args);
	fi_log(&zrndv_prov, level, FI_LOG_CORE, func, line, "%s\n", text);
	errno = saved_errno;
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
