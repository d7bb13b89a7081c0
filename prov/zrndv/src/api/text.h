/* SPDX-License-Identifier: BSD-2-Clause */
/* Handing a text to the program. */
#ifndef ZRNDV_API_TEXT_H
#define ZRNDV_API_TEXT_H

#include <stdio.h>

/* Returns the program's buffer with as much as fits, or the text itself if there is none. */
static inline const char *zrndv_give_text(const char *text, char *buf, size_t len)
{
	if (!buf || !len)
		return text;
	snprintf(buf, len, "%s", text);
	return buf;
}

#endif
