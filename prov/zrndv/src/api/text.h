/* SPDX-License-Identifier: BSD-2-Clause */
/* What fi_cq_strerror and fi_eq_strerror share: returning a text to the program. */
#ifndef ZRNDV_API_TEXT_H
#define ZRNDV_API_TEXT_H

#include <stdio.h>

/* Copies as much of `text` as fits and returns `buf`. With no buffer, it returns `text` itself. */
static inline const char *zrndv_give_text(const char *text, char *buf, size_t len)
{
	if (!buf || !len)
		return text;
	snprintf(buf, len, "%s", text);
	return buf;
}

#endif
