/* SPDX-License-Identifier: BSD-2-Clause */
/* Checks, from zrndv's statistics, that data took the path under test. */
#include <inttypes.h>
#include <string.h>

#include <rdma/fi_ext_zrndv.h>

#include "harness/node.h"

enum { ENTRIES_MAX = 64 };

static struct fi_zrndv_ops_stats *stats_of(struct ft_node *node)
{
	struct fi_zrndv_ops_stats *stats;

	ft_check_return(fi_open_ops(&node->ep->fid, FI_ZRNDV_STATS_OPS, 0, (void **)&stats, NULL),
			0, "fi_open_ops");
	return stats;
}

static bool fits(const char *wanted, const char *name)
{
	return !wanted || !strcmp(wanted, name);
}

static struct fi_zrndv_path sum(struct ft_node *node, const char *transport, const char *protocol)
{
	struct fi_zrndv_path paths[ENTRIES_MAX], total = { 0 };
	size_t count = stats_of(node)->paths(node->ep, paths, ENTRIES_MAX);

	for (size_t i = 0; i < count; i++) {
		if (fits(transport, paths[i].transport) && fits(protocol, paths[i].protocol)) {
			total.ops += paths[i].ops;
			total.bytes += paths[i].bytes;
		}
	}
	return total;
}

uint64_t ft_path_ops(struct ft_node *node, const char *transport, const char *protocol)
{
	return sum(node, transport, protocol).ops;
}

uint64_t ft_path_bytes(struct ft_node *node, const char *transport, const char *protocol)
{
	return sum(node, transport, protocol).bytes;
}

uint64_t ft_event(struct ft_node *node, const char *name)
{
	struct fi_zrndv_event events[ENTRIES_MAX];
	size_t count = stats_of(node)->events(node->ep, events, ENTRIES_MAX);

	for (size_t i = 0; i < count; i++)
		if (fits(name, events[i].name))
			return events[i].count;
	return 0;
}

/*
 * Makes progress, and says whether to keep waiting for a statistic. The target of a read counts it
 * when the FIN arrives, which may be after the initiator's completion.
 */
static bool may_yet_count(double since)
{
	ft_drive();
	return ft_now() - since < (double)ft_scale(2, 10);
}

void ft_check_path(struct ft_node *node, const char *protocol)
{
	double start = ft_now();

	while (!ft_path_ops(node, ft_opt.transport_name, protocol))
		if (!may_yet_count(start))
			ft_fail("nothing went over %s by %s", ft_opt.transport_name,
				protocol ? protocol : "any protocol");
}

/* The names of the movers that may carry a rendezvous under these settings. */
static const char *expected_movers(void)
{
	bool automatic = fits("auto", ft_opt.mover);

	switch (ft_opt.transport) {
	case FT_SELF:
		return automatic || fits("get", ft_opt.mover) ? "get" : "copy";
	case FT_SHM:
		if (fits("none", ft_opt.single_copy))
			return "copy";
		return automatic ? "copy or get or coop" : ft_opt.mover;
	case FT_RC:
		return automatic ? "get or put" : ft_opt.mover;
	case FT_UD:
		return fits("copy", ft_opt.mover) ? "copy" : "get or put or copy";
	default:
		return "copy";
	}
}

static uint64_t rendezvous_bytes(struct ft_node *node)
{
	static const char *const movers[] = { "get", "put", "coop", "copy" };
	uint64_t total = 0;

	for (size_t i = 0; i < FT_COUNT(movers); i++) {
		uint64_t bytes = ft_path_bytes(node, ft_opt.transport_name, movers[i]);

		if (bytes && !strstr(expected_movers(), movers[i]))
			ft_fail("%" PRIu64 " bytes went by %s, not by %s", bytes, movers[i],
				expected_movers());
		total += bytes;
	}
	return total;
}

void ft_check_rendezvous(struct ft_node *node)
{
	double start = ft_now();

	while (!rendezvous_bytes(node))
		if (!may_yet_count(start))
			ft_fail("no rendezvous went over %s", ft_opt.transport_name);
}

/* Self is always allowed, since a rank may send to its own endpoint. */
void ft_check_transports(struct ft_node *node)
{
	struct fi_zrndv_path paths[ENTRIES_MAX];
	size_t count = stats_of(node)->paths(node->ep, paths, ENTRIES_MAX);

	for (size_t i = 0; i < count; i++) {
		const char *name = paths[i].transport;

		if (!fits("self", name) && !fits(ft_opt.transport_name, name) &&
		    !(ft_opt.also && fits(ft_opt.also, name)))
			ft_fail("%" PRIu64 " operations went over %s", paths[i].ops, name);
	}
}
