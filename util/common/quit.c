/* SPDX-License-Identifier: BSD-2-Clause */
/* Ends a child process of a tool, with a message and a status that tell its parent why. */
#include "common/quit.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

char quit_subject[QUIT_SUBJECT_MAX];

void quit(enum outcome outcome, const char *format, ...)
{
	char text[1024];
	va_list args;

	if (format) {
		va_start(args, format);
		vsnprintf(text, sizeof(text), format, args);
		va_end(args);
		fprintf(stderr, "%s: %s: %s\n", program_invocation_short_name, quit_subject, text);
	}
	/* Not exit: a provider's destructor may wait for the endpoints that are still open. */
	_exit(outcome);
}
