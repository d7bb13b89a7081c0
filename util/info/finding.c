/* SPDX-License-Identifier: BSD-2-Clause */
/* Prints zrndv_info's findings as text or JSON, and derives the exit status from the worst. */
#include "config.h"

#include "info/finding.h"

#include <ctype.h>
#include <err.h>
#include <locale.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <wchar.h>

static const char *const status_names[] = { "ok", "off", "absent", "note", "warning", "failed" };

static bool as_json;
static size_t findings, settings;
static enum finding_status worst;

/* The environment may hold anything, so what is not printable UTF-8 becomes '?'. */
static void print_text(const char *text)
{
	while (*text) {
		wchar_t wide;
		ssize_t len = (ssize_t)mbrtowc(&wide, text, strlen(text), &(mbstate_t){ 0 });

		if (len < 0 || wide < ' ' || (wide >= 0x7f && wide < 0xa0) || wide > 0x10ffff) {
			putchar('?');
			text++;
			continue;
		}
		if (as_json && (wide == '"' || wide == '\\'))
			putchar('\\');
		fwrite(text, 1, len, stdout);
		text += len;
	}
}

static void print_member(const char *before, const char *key, const char *value)
{
	printf("%s\"%s\": \"", before, key);
	print_text(value);
	putchar('"');
}

void findings_begin(bool json)
{
	as_json = json;
	setlocale(LC_CTYPE, json ? "C.UTF-8" : "");
	if (json)
		printf("{\n  \"version\": \"" PACKAGE_VERSION "\",\n  \"checks\": [");
}

void finding(const char *name, enum finding_status status, const char *cure, const char *format,
	     ...)
{
	char detail[2048];
	va_list args;

	va_start(args, format);
	vsnprintf(detail, sizeof(detail), format, args);
	va_end(args);
	worst = zrndv_max(worst, status);
	if (as_json) {
		print_member(findings++ ? ",\n    { " : "\n    { ", "name", name);
		print_member(", ", "status", status_names[status]);
		print_member(", ", "detail", detail);
		if (cure)
			print_member(", ", "cure", cure);
		fputs(" }", stdout);
	} else {
		printf("%-10s %-8s ", name, status_names[status]);
		print_text(detail);
		if (cure) {
			printf("\n%20s", "cure: ");
			print_text(cure);
		}
		putchar('\n');
	}
	fflush(stdout);
}

void finding_setting(const char *name, const char *value, bool set)
{
	if (as_json) {
		print_member(settings++ ? ",\n    { " : "\n  ],\n  \"settings\": [\n    { ", "name",
			     name);
		print_member(", ", "value", value);
		printf(", \"default\": %s }", set ? "false" : "true");
	} else {
		printf("%s%-30s ", settings++ ? "" : "\n", name);
		print_text(value);
		puts(set ? "" : " (default)");
	}
}

int findings_end(void)
{
	int status = worst == FINDING_FAILED  ? EXIT_UNUSABLE :
		     worst == FINDING_WARNING ? EXIT_DEGRADED :
						0;

	if (as_json)
		printf("\n  ],\n  \"status\": \"%s\"\n}\n",
		       status_names[status ? worst : FINDING_OK]);
	else if (status)
		puts(worst == FINDING_FAILED ? "\nzrndv cannot be used: see the failures above." :
					       "\nzrndv works, but see the warnings above.");
	else
		puts("\nzrndv works.");
	if (fflush(stdout) || ferror(stdout))
		err(EXIT_UNUSABLE, "cannot write the report");
	return status;
}
