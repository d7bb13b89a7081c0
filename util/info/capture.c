/* SPDX-License-Identifier: BSD-2-Clause */
/* Redirects stderr for a while, and picks out the first message of zrndv or of a trial. */
#include "info/capture.h"

#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "info/finding.h"

static int saved, file;

void capture_begin(void)
{
	saved = fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0);
	file = memfd_create("messages", MFD_CLOEXEC);
	if (file < 0 || fcntl(file, F_SETFL, O_APPEND) || dup2(file, STDERR_FILENO) < 0)
		err(EXIT_UNUSABLE, "cannot collect messages");
}

/* What follows "NAME: " at the start of the line, or NULL. */
static const char *said_by(const char *name, const char *line)
{
	size_t len = strlen(name);

	return strncmp(line, name, len) || strncmp(line + len, ": ", 2) ? NULL : line + len + 2;
}

const char *capture_end(void)
{
	static char first[2048];
	char line[sizeof(first)];
	FILE *messages;

	dup2(saved, STDERR_FILENO);
	close(saved);
	lseek(file, 0, SEEK_SET);
	messages = fdopen(file, "r");
	if (!messages)
		err(EXIT_UNUSABLE, "cannot collect messages");
	*first = '\0';
	while (fgets(line, sizeof(line), messages)) {
		const char *text = said_by("zrndv", line);

		if (!text)
			text = said_by(program_invocation_short_name, line);
		if (!text)
			fputs(line, stderr);
		else if (!*first)
			snprintf(first, sizeof(first), "%.*s", (int)strcspn(text, "\n"), text);
	}
	fclose(messages);
	return first;
}
