/* SPDX-License-Identifier: BSD-2-Clause */
/* What zrndv_info has found, printed as it comes: as text, or as one JSON object. */
#ifndef INFO_FINDING_H
#define INFO_FINDING_H

#include "base/base.h"

enum { EXIT_DEGRADED = 1, EXIT_USAGE, EXIT_UNUSABLE };

/* From VERDICT_WARNING on, they decide the exit status. */
enum verdict {
	VERDICT_OK,
	VERDICT_OFF,	/* the settings leave it out */
	VERDICT_ABSENT, /* it is optional, and this host does not have it */
	VERDICT_NOTE,
	VERDICT_WARNING, /* zrndv works, but not as well as it could */
	VERDICT_FAILED,	 /* zrndv cannot be used */
};

void findings_begin(bool json);
/* `cure` may be NULL. */
void finding(const char *name, enum verdict verdict, const char *cure, const char *format, ...)
	__attribute__((format(printf, 4, 5)));
/* Settings come after the findings. */
void finding_setting(const char *name, const char *value, bool set);
/* Returns the exit status. */
int findings_end(void);

#endif
