/* SPDX-License-Identifier: BSD-2-Clause */
/* Parsing the values of FI_ZRNDV_* variables: words, lists, and numbers with units. */
#include "base/parse.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

/* A table of units ends with a `scale` of 0, and each list of spellings with NULL. */
struct unit {
	uint64_t scale;
	const char *spellings[7];
};

static struct zrndv_text trim(const char *from, const char *to)
{
	while (from < to && isspace((unsigned char)*from))
		from++;
	while (from < to && isspace((unsigned char)to[-1]))
		to--;
	return (struct zrndv_text){ from, (size_t)(to - from) };
}

struct zrndv_text zrndv_text_of(const char *string)
{
	if (!string)
		string = "";
	return trim(string, string + strlen(string));
}

struct zrndv_text zrndv_text_cut(struct zrndv_text *list, char separator)
{
	const char *from = list->at, *end = from + list->len;
	const char *at = memchr(from, separator, list->len);

	*list = trim(at ? at + 1 : end, end);
	return trim(from, at ? at : end);
}

bool zrndv_parse_choice(struct zrndv_text text, const char *const *choices, uint64_t *index)
{
	for (size_t i = 0; choices[i]; i++) {
		if (strlen(choices[i]) == text.len && !strncasecmp(choices[i], text.at, text.len)) {
			*index = i;
			return true;
		}
	}
	return false;
}

bool zrndv_parse_choices(struct zrndv_text text, const char *const *choices, uint64_t *mask)
{
	*mask = 0;
	while (text.len) {
		struct zrndv_text item = zrndv_text_cut(&text, ',');
		uint64_t index;

		if (!item.len)
			continue;
		if (!zrndv_parse_choice(item, choices, &index))
			return false;
		*mask |= UINT64_C(1) << index;
	}
	return *mask;
}

bool zrndv_parse_flag(struct zrndv_text text, uint64_t *flag)
{
	static const char *const words[] = { "0",  "1",	    "no",   "yes", "off",
					     "on", "false", "true", NULL };

	if (!zrndv_parse_choice(text, words, flag))
		return false;
	*flag %= 2;
	return true;
}

/*
 * Parses a decimal number and one of `units`, and gives their product. It avoids strtod, which
 * follows the program's locale and accepts signs, exponents and "nan".
 */
static bool parse_scaled(struct zrndv_text text, const struct unit *units, uint64_t *value)
{
	const char *at = text.at, *end = at + text.len;
	unsigned __int128 number = 0, divisor = 1;
	int digits = 0;
	bool point = false;
	uint64_t index;

	for (; at < end && (isdigit((unsigned char)*at) || (*at == '.' && !point)); at++) {
		if (*at == '.') {
			point = true;
			continue;
		}
		if (++digits > 19)
			return false;
		number = number * 10 + (unsigned)(*at - '0');
		divisor *= point ? 10 : 1;
	}
	for (; digits && units->scale; units++) {
		if (!zrndv_parse_choice(trim(at, end), units->spellings, &index))
			continue;
		/* There are no fractions of a byte or of a count. */
		if (point && units->scale == 1)
			return false;
		number = number * units->scale / divisor;
		*value = (uint64_t)number;
		return number <= INT64_MAX;
	}
	return false;
}

bool zrndv_parse_count(struct zrndv_text text, uint64_t *count)
{
	static const struct unit units[] = { { 1, { "" } }, { 0 } };

	return parse_scaled(text, units, count);
}

bool zrndv_parse_code(struct zrndv_text text, uint64_t *code)
{
	char *end;

	if (text.len < 3 || strncasecmp(text.at, "0x", 2))
		return zrndv_parse_count(text, code);
	*code = strtoull(text.at, &end, 16);
	return end == text.at + text.len && text.len <= 2 + 15;
}

bool zrndv_parse_size(struct zrndv_text text, uint64_t *bytes)
{
	static const struct unit units[] = {
		{ 1, { "", "b", "byte", "bytes" } },
		{ ZRNDV_KIB, { "k", "kb", "ki", "kib" } },
		{ ZRNDV_MIB, { "m", "mb", "mi", "mib" } },
		{ ZRNDV_MIB << 10, { "g", "gb", "gi", "gib" } },
		{ ZRNDV_MIB << 20, { "t", "tb", "ti", "tib" } },
		{ 0 },
	};

	return parse_scaled(text, units, bytes);
}

bool zrndv_parse_time(struct zrndv_text text, uint64_t *ns)
{
	static const struct unit units[] = {
		{ ZRNDV_MS, { "ms", "msec", "millisecond", "milliseconds" } },
		{ ZRNDV_SEC, { "", "s", "sec", "secs", "second", "seconds" } },
		{ 60 * ZRNDV_SEC, { "m", "min", "mins", "minute", "minutes" } },
		{ 3600 * ZRNDV_SEC, { "h", "hr", "hour", "hours" } },
		{ 0 },
	};

	return parse_scaled(text, units, ns);
}
