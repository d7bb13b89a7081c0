/* SPDX-License-Identifier: BSD-2-Clause */
/* Makes cables out of veth pairs, slows or silences them, and opens rails on them. */
#include "fault/cables.h"

#include <stdio.h>
#include <stdlib.h>

#include "fault/network.h"
#include "harness/confine.h"

void fault_make_cables(int count, const char *choice)
{
	fault_make_hosts();
	for (int i = 0; i < count && ft_rank == 1; i++)
		ft_ip("link add cable%d type veth peer name cable%d netns %d", i, i, ft_pid(0));
	ft_barrier();
	for (int i = 0; i < count; i++) {
		ft_ip("address add 198.18.%d.%d/24 dev cable%d", i, ft_rank + 1, i);
		ft_ip("link set cable%d up", i);
	}
	setenv("FI_ZRNDV_IFACE", choice, true);
	ft_await_links();
}

void fault_limit_rate(int cable, int megabits)
{
	char command[128];

	snprintf(command, sizeof(command),
		 "tc qdisc replace dev cable%d root tbf rate %dmbit burst 128kb latency 50ms",
		 cable, megabits);
	if (system(command)) /* NOLINT(cert-env33-c): the command is our own */
		ft_skip("`%s` failed", command);
}

/* The packets go to a hardware address that nobody has. */
void fault_silence_cable(int cable)
{
	ft_ip("neighbour replace 198.18.%d.%d lladdr 02:00:00:00:00:99 dev cable%d", cable,
	      2 - ft_rank, cable);
}

struct ft_node *fault_start_with_rails(uint64_t bulk_rails, const struct ft_setup *setup)
{
	struct ft_node *node = ft_start(setup);
	struct xfer *send = SEND(node, .len = SMALL);

	DELIVERED(send, RECV(node, .len = SMALL));
	FT_UNTIL(ft_event(node, "rail_opened") == bulk_rails);
	ft_barrier();
	return node;
}

uint64_t fault_bulk_percentage(struct ft_node *node, size_t len)
{
	uint64_t before = ft_event(node, "rail_bytes");
	struct xfer *send = SEND(node, .len = len);

	DELIVERED(send, RECV(node, .len = len));
	return (ft_event(node, "rail_bytes") - before) * 100 / len;
}
