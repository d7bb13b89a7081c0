/* SPDX-License-Identifier: BSD-2-Clause */
/* What zrndv_info has found, printed as it comes: as text, or as one JSON object. */
#ifndef INFO_FINDING_H
#define INFO_FINDING_H

#include "base/base.h"

enum { EXIT_DEGRADED = 1, EXIT_USAGE, EXIT_UNUSABLE };

/* From FINDING_WARNING on, they decide the exit status. */
enum finding_status {
	FINDING_OK,
	FINDING_OFF,	/* the settings leave it out */
	FINDING_ABSENT, /* it is optional, and this host does not have it */
	FINDING_NOTE,
	FINDING_WARNING, /* zrndv works, but not as well as it could */
	FINDING_FAILED,	 /* zrndv cannot be used */
};

void findings_begin(bool json);
/* `cure` may be NULL. */
void finding(const char *name, enum finding_status status, const char *cure, const char *format,
	     ...) __attribute__((format(printf, 4, 5)));
/* Settings come after the findings. */
void finding_setting(const char *name, const char *value, bool set);
/* Returns the exit status. */
int findings_end(void);

#endif
