/* SPDX-License-Identifier: BSD-2-Clause */
/* Values as people type them, and what the variables come to. */
#include <criterion/criterion.h>
#include <criterion/redirect.h>

#include <rdma/fi_endpoint.h>

#include "base/parse.h"
#include "nic/table.h"
#include "rig/node.h"

#define BAD UINT64_MAX

struct example {
	const char *text;
	uint64_t value;
};

typedef bool parse_fn(struct zrndv_text text, uint64_t *value);

static void try_all(parse_fn *parse, const struct example *example)
{
	for (; example->text; example++) {
		uint64_t value;

		if (!parse(zrndv_text_of(example->text), &value))
			value = BAD;
		cr_expect_eq(value, example->value, "\"%s\" gave %zu", example->text,
			     (size_t)value);
	}
}

#define TRY(parse, ...) try_all(parse, (const struct example[]){ __VA_ARGS__, { 0 } })

Test(settings, sizes)
{
	TRY(zrndv_parse_size, { "0", 0 }, { "010", 10 }, { "12 bytes", 12 }, { "64k", 65536 },
	    { "\t64 KB\n", 65536 }, { "64KiB", 65536 }, { "1.5M", 3 << 19 }, { ".5k", 512 },
	    { "0.001k", 1 }, { "4g", 4ULL << 30 }, { "8388607T", 8388607ULL << 40 },
	    { "9223372036854775807", INT64_MAX });
	TRY(zrndv_parse_size, { "", BAD }, { "k", BAD }, { ".k", BAD }, { "-1", BAD },
	    { "+1", BAD }, { "1.5", BAD }, { "1,5k", BAD }, { "1.2.3k", BAD }, { "1e3", BAD },
	    { "0x10", BAD }, { "6 4k", BAD }, { "64kk", BAD }, { "8388608T", BAD },
	    { "16777216T", BAD }, { "9223372036854775808", BAD }, { "18446744073709551617", BAD },
	    { "340282366920938463463374607431768211457", BAD });
}

Test(settings, times)
{
	TRY(zrndv_parse_time, { "0", 0 }, { "30", 30 * ZRNDV_SEC }, { "0.25", 250 * ZRNDV_MS },
	    { "500MS", 500 * ZRNDV_MS }, { "2 m", 120 * ZRNDV_SEC }, { "1.5h", 5400 * ZRNDV_SEC },
	    { "1us", BAD }, { "inf", BAD }, { "1m30s", BAD }, { "9999999999", BAD });
}

Test(settings, counts_and_flags)
{
	TRY(zrndv_parse_count, { " 64 ", 64 }, { "1k", BAD }, { "1.0", BAD });
	TRY(zrndv_parse_flag, { "1", 1 }, { "YES", 1 }, { "On", 1 }, { "true ", 1 }, { "0", 0 },
	    { "no", 0 }, { "OFF", 0 }, { "False", 0 }, { "2", BAD }, { "o", BAD }, { "onn", BAD });
}

Test(settings, codes)
{
	TRY(zrndv_parse_code, { "106", 106 }, { "010", 10 }, { " 0x8001 ", 0x8001 },
	    { "0XfF", 255 }, { "0x", BAD }, { "0x-1", BAD }, { "0x 1", BAD }, { "0x0x1", BAD },
	    { "ff", BAD }, { "0x10000000000000001", BAD });
}

static int read_with(const char *name, const char *value, struct zrndv_params *params)
{
	clearenv();
	setenv(name, value, true);
	return zrndv_params_read(params);
}

Test(settings, devices, .init = cr_redirect_stderr)
{
	static const char *const bad[] = { ":1", "a:0", "a:256", "a:b", "a:1:1", "a,b,c,d,e" };
	struct zrndv_params params;

	provider_load();
	cr_assert_eq(read_with("FI_ZRNDV_DEVICE", " mlx5_0 , ,mlx5_1 : 2,", &params), 0);
	cr_assert_eq(params.devices.count, 2);
	cr_assert_str_eq(params.devices.entry[0].name, "mlx5_0");
	cr_assert_eq(params.devices.entry[0].port, 0);
	cr_assert_str_eq(params.devices.entry[1].name, "mlx5_1");
	cr_assert_eq(params.devices.entry[1].port, 2);
	for (size_t i = 0; i < ZRNDV_COUNT(bad); i++)
		cr_expect_eq(read_with("FI_ZRNDV_DEVICE", bad[i], &params), -FI_EINVAL, "%s",
			     bad[i]);
}

Test(settings, a_code_has_a_limit, .init = cr_redirect_stderr)
{
	struct zrndv_params params;

	provider_load();
	cr_assert_eq(read_with("FI_ZRNDV_SERVICE_LEVEL", "15", &params), 0);
	cr_assert_eq(params.service_level, 15);
	cr_assert_eq(read_with("FI_ZRNDV_SERVICE_LEVEL", "16", &params), -FI_EINVAL);
	cr_assert_stderr_eq_str("zrndv: FI_ZRNDV_SERVICE_LEVEL=\"16\" is not valid; it takes a "
				"number from 0 to 15 or 0xf\n");
}

Test(settings, a_hint_replaces_the_traffic_class)
{
	struct zrndv_params params = { .traffic_class = 106 };

	cr_assert(zrndv_params_take_tclass(&params, FI_TC_UNSPEC));
	cr_assert_not(zrndv_params_take_tclass(&params, fi_tc_dscp_set(64)));
	cr_assert_not(zrndv_params_take_tclass(&params, FI_TC_NETWORK_CTRL + 1));
	cr_assert_not(zrndv_params_take_tclass(&params, 26));
	cr_assert_eq(params.traffic_class, 106);
	cr_assert(zrndv_params_take_tclass(&params, fi_tc_dscp_set(46)));
	cr_assert_eq(params.traffic_class, 184);
	cr_assert(zrndv_params_take_tclass(&params, FI_TC_BULK_DATA));
	cr_assert_eq(params.traffic_class, 40);
	cr_assert(zrndv_params_take_tclass(&params, FI_TC_BEST_EFFORT));
	cr_assert_eq(params.traffic_class, 0);
}

static bool parse_transports(struct zrndv_text text, uint64_t *mask)
{
	return zrndv_parse_choices(text, zrndv_transport_names, mask);
}

Test(settings, lists)
{
	TRY(parse_transports, { "self", 1 << ZRNDV_SELF }, { "tcp,,tcp, ", 1 << ZRNDV_TCP },
	    { " UD ,\tShm ", 1 << ZRNDV_UD | 1 << ZRNDV_SHM }, { ",", BAD }, { "shm tcp", BAD },
	    { "sh", BAD }, { "^tcp", BAD }, { "shm,nope", BAD });
}

Test(settings, blank_value_means_the_default)
{
	struct zrndv_params unset, blank;

	provider_load();
	clearenv();
	cr_assert_eq(zrndv_params_read(&unset), 0);
	cr_assert_eq(unset.transports, (1 << ZRNDV_TRANSPORTS) - 1);
	cr_assert_eq(unset.rndv_threshold, ZRNDV_UNSET);
	setenv("FI_ZRNDV_TRANSPORTS", " ", true);
	setenv("FI_ZRNDV_RNDV_THRESHOLD", "", true);
	setenv("FI_ZRNDV_LINGER", "\t", true);
	setenv("FI_ZRNDV_IFACE", " ", true);
	cr_assert_eq(zrndv_params_read(&blank), 0);
	cr_assert_arr_eq(&blank, &unset, sizeof(blank));
}

Test(settings, longest_key_fits_and_a_longer_is_not_shown, .init = cr_redirect_stderr)
{
	char key[ZRNDV_AUTH_KEY_MAX + 2] = { 0 };
	struct zrndv_params params;

	provider_load();
	setenv("FI_ZRNDV_AUTH_KEY", memset(key, 'k', ZRNDV_AUTH_KEY_MAX), true);
	cr_assert_eq(zrndv_params_read(&params), 0);
	cr_assert_str_eq(params.auth_key, key);
	setenv("FI_ZRNDV_AUTH_KEY", memset(key, 'k', ZRNDV_AUTH_KEY_MAX + 1), true);
	cr_assert_eq(zrndv_params_read(&params), -FI_EINVAL);
	cr_assert_stderr_eq_str(
		"zrndv: FI_ZRNDV_AUTH_KEY=\"...\" is not valid; it takes text of at "
		"most 256 characters\n");
}
