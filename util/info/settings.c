/* SPDX-License-Identifier: BSD-2-Clause */
/* The FI_ZRNDV_* variables: whether they are valid and spelt right, and their values. */
#include <err.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include <rdma/fabric.h>

#include "base/parse.h"
#include "info/capture.h"
#include "info/check.h"
#include "info/finding.h"

#define PREFIX "FI_ZRNDV_"

static struct fi_param *defined;
static int defined_count;

/* The first definition of the variable that `text` starts with; the plug-in's may come again. */
static const struct fi_param *find(const char *text)
{
	size_t len = strcspn(text, "=");

	for (int i = 0; i < defined_count; i++)
		if (strlen(defined[i].name) == len && !strncmp(defined[i].name, text, len))
			return &defined[i];
	return NULL;
}

bool check_settings(struct zrndv_params *params)
{
	const char *alert;
	bool valid, known = true;

	/* Our own definitions serve even if the plug-in is missing. */
	zrndv_params_define();
	if (fi_getparams(&defined, &defined_count))
		errx(EXIT_UNUSABLE, "libfabric cannot list its variables");
	capture_begin();
	valid = !zrndv_params_read(params);
	alert = capture_end();
	if (!valid)
		finding("settings", FINDING_FAILED, "correct it or unset it", "%s", alert);
	for (char **entry = environ; *entry; entry++) {
		if (strncasecmp(*entry, PREFIX, strlen(PREFIX)) || find(*entry))
			continue;
		finding("settings", FINDING_WARNING, "spell it as in the list below, in capitals",
			"%.*s is not a setting, and has no effect", (int)strcspn(*entry, "="),
			*entry);
		known = false;
	}
	if (valid && known)
		finding("settings", FINDING_OK, NULL, "all valid");
	return valid;
}

void list_settings(void)
{
	static const char marker[] = "(default: ";

	for (const struct fi_param *param = defined; param < defined + defined_count; param++) {
		const char *preset = strstr(param->help_string, marker);
		char text[128];

		if (strncmp(param->name, PREFIX, strlen(PREFIX)) || find(param->name) != param)
			continue;
		if (zrndv_text_of(param->value).len) {
			finding_setting(param->name,
					strstr(param->name, "AUTH_KEY") ? "(hidden)" : param->value,
					true);
			continue;
		}
		preset = preset ? preset + strlen(marker) : "";
		snprintf(text, sizeof(text), "%.*s", (int)strcspn(preset, ")"), preset);
		finding_setting(param->name, text, false);
	}
	fi_freeparams(defined);
}
