/* SPDX-License-Identifier: BSD-2-Clause */
/* Striping over two RC rails, on a second veth link with its own pair of devices. */
#include "harness/confine.h"
#include "harness/watch.h"
#include "verbs/lab.h"

#define HUGE (4 * FT_MIB)

/* Makes the link, or mends it. */
static void add_second_link(void)
{
	lab_impair(
		"if ! [ -e /sys/class/net/veth2 ]; then"
		" ip link add veth2 mtu 9000 type veth peer name veth3 mtu 9000;"
		" ip address add 198.18.1.1/24 dev veth2; ip address add 198.18.1.2/24 dev veth3;"
		" fi; tc qdisc replace dev veth2 root noqueue; ip link set veth2 up; ip link set "
		"veth3 up;"
		" for n in 2 3; do [ -e /sys/class/infiniband/rxe$n ] ||"
		" rdma link add rxe$n type rxe netdev veth$n; done");
}

/* Other tests expect to find two devices. */
static void remove_second_link(struct ft_node *node)
{
	ft_barrier();
	ft_close(node);
	lab_impair("rdma link delete rxe2; rdma link delete rxe3; ip link delete veth2");
}

static struct ft_node *start_with_rail(bool by_device, const char *mover)
{
	struct ft_node *node;

	add_second_link();
	if (by_device)
		lab_set("DEVICE", ft_rank ? "rxe1,rxe3" : "rxe0,rxe2");
	else
		lab_set("IFACE", ft_rank ? "veth1,veth3" : "veth0,veth2");
	lab_set("RNDV", mover);
	node = ft_start(NULL);
	USABLE(node);
	FT_UNTIL(ft_event(node, "rail_opened"));
	ft_barrier();
	return node;
}

static uint64_t packets_on_second_link(void)
{
	return lab_number("/sys/class/infiniband/rxe2/ports/1/hw_counters/sent_pkts") +
	       lab_number("/sys/class/infiniband/rxe3/ports/1/hw_counters/sent_pkts");
}

LAB_TEST(rails, carry_a_share_by_each_mover, .on = FT_RC, .seconds = 120)
{
	static const char *const movers[] = { "get", "put", "copy" };
	struct ft_node *node = NULL;

	for (size_t i = 0; i < FT_COUNT(movers); i++) {
		uint64_t bytes, packets;

		ft_case("%s", movers[i]);
		if (node)
			ft_close(node);
		node = start_with_rail(i, movers[i]);
		bytes = lab_total(node, "rail_bytes");
		packets = packets_on_second_link();
		MOVE(node, 0, ft_alloc(HUGE), HUGE);
		bytes = lab_total(node, "rail_bytes") - bytes;
		FT_CHECK(bytes > HUGE / 16 && bytes < HUGE, "rail 1 carried %d bytes", (int)bytes);
		FT_TRUE(packets_on_second_link() - packets >= bytes / 4096);
		FT_TRUE(lab_bytes(node, movers[i]) >= HUGE);
		FT_EQ(lab_total(node, "rail_lost") + lab_total(node, "mover_failed"), 0);
	}
	remove_second_link(node);
}

static void pull_cable(void)
{
	ft_ip("link set veth2 down");
}

/* The link stays up, so the devices learn of this only when their retries run out. */
static void lose_packets(void)
{
	/* NOLINTNEXTLINE(cert-env33-c): the command is our own */
	FT_OK(system("tc qdisc replace dev veth2 root netem loss 100%"));
}

/* Rank 1 breaks rail 1 in the middle of a write. Returns the bytes that had to go again. */
static uint64_t outlast(void (*fault)(void))
{
	struct ft_node *node = start_with_rail(false, "auto");
	uint64_t resent;

	ft_write_watched(node, HUGE, ft_is(1) ? fault : NULL);
	FT_UNTIL(ft_event(node, "rail_lost"));
	resent = lab_total(node, "rail_resent");
	FT_EQ(lab_total(node, "peer_lost") + lab_total(node, "mover_failed"), 0);
	USABLE(node);
	add_second_link();
	FT_UNTIL(ft_event(node, "rail_opened") >= 2);
	MOVE(node, 1, ft_alloc(HUGE), HUGE);
	ft_expect_path(node, "get");
	remove_second_link(node);
	return resent;
}

LAB_TEST(rails, outlast_a_pulled_cable, .on = FT_RC, .seconds = 120)
{
	outlast(pull_cable);
}

LAB_TEST(rails, outlast_silence, .on = FT_RC, .by_name = true, .seconds = 120)
{
	FT_TRUE(outlast(lose_packets));
}
