/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Parsing values as people type them: in any letter case, with stray spaces, and with the usual
 * spellings of units. Each parser returns false if the text is not such a value.
 */
#ifndef ZRNDV_BASE_PARSE_H
#define ZRNDV_BASE_PARSE_H

#include "base/base.h"

/* Part of a NUL-terminated string, with no white space at either end. */
struct zrndv_text {
	const char *at;
	size_t len;
};

/* NULL gives the empty text. */
struct zrndv_text zrndv_text_of(const char *string);
/* Takes from *list the part before its first `separator`, or all of it, and returns that part. */
struct zrndv_text zrndv_text_cut(struct zrndv_text *list, char separator);

bool zrndv_parse_count(struct zrndv_text text, uint64_t *count);
/* A count, or up to 15 hexadecimal digits after 0x. */
bool zrndv_parse_code(struct zrndv_text text, uint64_t *code);
/* k, KB and KiB all mean 1024. */
bool zrndv_parse_size(struct zrndv_text text, uint64_t *bytes);
/* A bare number means seconds. */
bool zrndv_parse_time(struct zrndv_text text, uint64_t *ns);
/* Gives 1 for 1, yes, on or true, and 0 for their opposites. */
bool zrndv_parse_flag(struct zrndv_text text, uint64_t *flag);
/* Gives the index of the word in `choices`, an array that ends with NULL. */
bool zrndv_parse_choice(struct zrndv_text text, const char *const *choices, uint64_t *index);
/* For a list of one or more such words between commas, sets the bit of each one's index. */
bool zrndv_parse_choices(struct zrndv_text text, const char *const *choices, uint64_t *mask);

#endif
