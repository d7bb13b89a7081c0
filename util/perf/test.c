/* SPDX-License-Identifier: BSD-2-Clause */
/* The table of zrndv_perf's tests: names, default sizes, units and the functions that run them. */
#include "perf/test.h"

#include <string.h>

#include "base/parse.h"

#define SIZES(least) least, 4096 * ZRNDV_MIB

const char *const units[] = { "ns", "us", "ms", "MB/s", "M/s" };

const struct test tests[] = {
	{ "xchg", "8,64k,1M", "both sides write N bytes, swap them and read them", UNIT_US, true,
	  SIZES(8), run_exchange },
	{ "halo", "256k", "xchg with four messages each way", UNIT_US, true, SIZES(8), run_halo },
	{ "lat", "8,1k", "one way of a ping-pong of N bytes", UNIT_NS, true, SIZES(0),
	  run_latency },
	{ "rate", "8", "windows of N-byte messages", UNIT_MOPS, true, SIZES(0), run_rate },
	{ "pp", "64k,1M", "a ping-pong of N bytes", UNIT_MBPS, true, SIZES(1), run_ping_pong },
	{ "use", "1M", "pp, writing to every cache line before each send", UNIT_MBPS, true,
	  SIZES(1), run_use },
	{ "iov", "64k", "pp in four pieces", UNIT_MBPS, true, SIZES(4), run_iov },
	{ "bw", "4k,1M", "windows of N-byte messages", UNIT_MBPS, true, SIZES(1), run_bandwidth },
	{ "write", "1M", "windows of N-byte RMA writes", UNIT_MBPS, true, SIZES(1), run_write },
	{ "read", "1M", "windows of N-byte RMA reads", UNIT_MBPS, true, SIZES(1), run_read },
	{ "fadd", "8", "the round trip of an 8-byte fetch-and-add", UNIT_NS, true, 8, 8,
	  run_fetch_add },
	{ "match", "1000", "lat:8 behind N idle receives", UNIT_NS, true, 0, 1000000, run_match },
	{ "idle", "0,64", "lat:8 with N idle peers connected", UNIT_NS, false, 0, 1024, run_idle },
	{ "tcpidle", "0,1", "lat:8 on zrndv's shm with N idle TCP peers", UNIT_NS, false, 0, 1024,
	  run_tcp_idle },
	{ "overlap", "32M", "a receive whose sender is away for up to 500 ms", UNIT_MS, false,
	  SIZES(1), run_overlap },
	{ "beside", "1G", "99th percentile of an 8-byte round trip beside N bytes", UNIT_US, false,
	  SIZES(1), run_beside },
	{ "busywrite", "8,1M", "an N-byte RMA write to a target that polls once a millisecond",
	  UNIT_US, false, SIZES(1), run_busy_write },
	{ "busyread", "8,1M", "the same for a read", UNIT_US, false, SIZES(1), run_busy_read },
	{ "threads", "1,2", "rate:8 in sum, of N threads on a scalable endpoint", UNIT_MOPS, false,
	  1, 64, run_threads },
	{ 0 },
};

const struct test *test_named(const char *name)
{
	uint64_t index;

	for (const struct test *test = tests; test->name; test++)
		if (zrndv_parse_choice(zrndv_text_of(name), (const char *[]){ test->name, NULL },
				       &index))
			return test;
	return NULL;
}
