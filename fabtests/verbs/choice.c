/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Tests of the choice of port and path, on mock adapters. The mock answers the queries as the
 * drivers do, passes the creation of objects to Soft-RoCE, and records where the first RC queue
 * pair is pointed.
 */
#include <endian.h>
#include <infiniband/verbs.h>
#include <net/if.h>
#include <stdio.h>
#include <unistd.h>

#include "verbs/lab.h"

enum { FDR = 16, EDR = 32, HDR = 64, NDR = 128 }; /* 14, 25, 50 and 100 Gbit/s on each lane */
enum { X1 = 1, X4 = 2 };
enum { ADAPTERS_MAX = 3, PORTS_MAX = 2, PKEYS = 4 };

struct port {
	bool infiniband, down;
	bool own; /* RoCE on the endpoint's interface, or the port under it if it is IPoIB */
	uint8_t width, speed;
	uint16_t pkeys[PKEYS];
};

struct adapter {
	const char *name;
	struct port port[PORTS_MAX];
};

#define IB(lanes, rate, ...) \
	{ \
		.infiniband = true, .width = (lanes), .speed = (rate), __VA_ARGS__ \
	}
#define ROCE(lanes, rate, ...) \
	{ \
		.width = (lanes), .speed = (rate), __VA_ARGS__ \
	}

/* A RoCE port has these GIDs, in the kernel's order. */
enum { V1_LINK_LOCAL, V2_LINK_LOCAL, V1_ADDRESS, V2_ADDRESS, ROCE_GIDS };

static const struct adapter *adapters;
static struct ibv_device devices[ADAPTERS_MAX];
static struct ibv_context *soft_roce;
static const char *ipoib_pkey = "0xffff\n", *global_tclass;

static struct {
	const char *device;
	struct ibv_qp_attr init, rtr;
	bool complete;
} chosen;

static const struct adapter *adapter_of(const struct ibv_device *device)
{
	return &adapters[device - devices];
}

static const struct port *port_of(struct ibv_context *context, unsigned int number)
{
	return &adapter_of(context->device)->port[number - 1];
}

static struct ibv_device **list(int *count)
{
	static struct ibv_device *listed[ADAPTERS_MAX + 1];
	int i;

	for (i = 0; adapters[i].name; i++) {
		listed[i] = &devices[i];
		snprintf(devices[i].name, sizeof(devices[i].name), "%s", adapters[i].name);
	}
	listed[i] = NULL;
	if (count)
		*count = i;
	return listed;
}

static int do_nothing(void)
{
	return 0;
}

/* With no extended ABI, the header's inline functions call the library, and so this mock. */
static struct ibv_context *open_device(struct ibv_device *device)
{
	struct ibv_context *context = ft_alloc(sizeof(*context));

	*context = (struct ibv_context){ .device = device, .async_fd = soft_roce->async_fd };
	return context;
}

static int query_device(struct ibv_context *context, struct ibv_device_attr *attr)
{
	int err = ibv_query_device(soft_roce, attr);

	attr->phys_port_cnt = port_of(context, 2)->width ? 2 : 1;
	return err;
}

static int query_port(struct ibv_context *context, uint8_t number, struct ibv_port_attr *attr)
{
	const struct port *port = port_of(context, number);

	*attr = (struct ibv_port_attr){ .state = port->down ? IBV_PORT_DOWN : IBV_PORT_ACTIVE,
					.active_mtu = IBV_MTU_4096,
					.gid_tbl_len = ROCE_GIDS,
					.max_msg_sz = 1 << 30,
					.pkey_tbl_len = PKEYS,
					.lid = port->infiniband ? 7 : 0,
					.active_width = port->width,
					.active_speed = port->speed };
	return 0;
}

static ssize_t query_gids(struct ibv_context *context, struct ibv_gid_entry *table, size_t size,
			  uint32_t flags, size_t entry_size)
{
	char interface[] = { 'v', 'e', 't', 'h', (char)('0' + ft_rank), 0 };
	ssize_t count = 0;

	for (unsigned int number = 1; number <= PORTS_MAX; number++) {
		const struct port *port = port_of(context, number);

		for (int i = 0; port->width && i < (port->infiniband ? 1 : ROCE_GIDS); i++) {
			struct ibv_gid_entry *gid = &table[count++];

			*gid = (struct ibv_gid_entry){ .gid.raw = { 0xfe, 0x80, [15] = 1 },
						       .gid_index = i,
						       .port_num = number };
			if (port->infiniband)
				continue;
			gid->gid_type = i % 2 ? IBV_GID_TYPE_ROCE_V2 : IBV_GID_TYPE_ROCE_V1;
			gid->ndev_ifindex = port->own ? if_nametoindex(interface) : 999;
			if (i >= V1_ADDRESS)
				gid->gid = (union ibv_gid){ .raw = { [10] = 255,
								     255,
								     198,
								     51,
								     port->own ? 100 : 101,
								     1 + ft_rank } };
		}
	}
	return count;
}

static int query_pkey(struct ibv_context *context, uint8_t number, int index, __be16 *pkey)
{
	const uint16_t *pkeys = port_of(context, number)->pkeys;

	*pkey = htobe16(pkeys[0] || index ? pkeys[index] : 0xffff);
	return 0;
}

/* The number of the port under IPoIB, if its adapter's name is in `path`; or 0. */
static int ipoib_port(const char *path)
{
	for (const struct adapter *adapter = adapters; adapter->name; adapter++)
		for (int i = 0; i < PORTS_MAX; i++)
			if (adapter->port[i].infiniband && adapter->port[i].own &&
			    (!path || strstr(path, adapter->name)))
				return i + 1;
	return 0;
}

static int access_sysfs(const char *path, int mode)
{
	if (!strstr(path, "/device/infiniband/"))
		return access(path, mode);
	return ipoib_port(path) ? 0 : -1;
}

static FILE *open_sysfs(const char *path, const char *mode)
{
	const char *text = NULL;

	if (strstr(path, "/dev_port"))
		text = ipoib_port(NULL) == 2 ? "1\n" : "0\n";
	else if (strstr(path, "/pkey"))
		text = ipoib_pkey;
	else if (strstr(path, "/tc/1/traffic_class"))
		text = global_tclass;
	return text ? fmemopen((char *)text, strlen(text), "r") : fopen(path, mode);
}

static struct ibv_pd *alloc_pd(struct ibv_context *context)
{
	chosen.device = adapter_of(context->device)->name;
	return ibv_alloc_pd(soft_roce);
}

static struct ibv_comp_channel *create_channel(struct ibv_context *context)
{
	return ibv_create_comp_channel(soft_roce);
}

static struct ibv_cq *create_cq(struct ibv_context *context, int size, void *owner,
				struct ibv_comp_channel *channel, int vector)
{
	return ibv_create_cq(soft_roce, size, owner, channel, vector);
}

static int no_event(void)
{
	return -1;
}

/* Both ranks wait here until they have seen the other's address, and then give up. */
static int modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask)
{
	if (attr->qp_state == IBV_QPS_INIT && !chosen.complete)
		chosen.init = *attr;
	if (attr->qp_state != IBV_QPS_RTR)
		return 0;
	if (!chosen.complete) {
		chosen.rtr = *attr;
		chosen.complete = true;
		ft_barrier_idle();
	}
	return ENETUNREACH;
}

static void install_mock(void)
{
	struct ibv_device **real = ibv_get_device_list(NULL);

	FT_TRUE(real && *real);
	soft_roce = ibv_open_device(*real);
	ibv_free_device_list(real);
	FT_TRUE(soft_roce);
	lab_hook("ibv_get_device_list", list);
	lab_hook("ibv_free_device_list", do_nothing);
	lab_hook("ibv_open_device", open_device);
	lab_hook("ibv_close_device", do_nothing);
	lab_hook("ibv_query_device", query_device);
	lab_hook("ibv_query_port", query_port);
	lab_hook("_ibv_query_gid_table", query_gids);
	lab_hook("ibv_query_pkey", query_pkey);
	lab_hook("ibv_alloc_pd", alloc_pd);
	lab_hook("ibv_create_comp_channel", create_channel);
	lab_hook("ibv_create_cq", create_cq);
	lab_hook("ibv_get_async_event", no_event);
	lab_hook("ibv_modify_qp", modify_qp);
	lab_hook("access", access_sysfs);
	lab_hook("fopen", open_sysfs);
}

/* Connects on a host with these adapters, and returns the first device that was tried, or NULL. */
static const char *choose(const struct adapter *host, uint32_t tclass)
{
	struct ft_setup setup = { .host = ft_host(ft_rank), .hints = ft_hints(), .any_path = true };
	const char *first = NULL;
	struct ft_node *node;
	struct xfer *send, *recv;

	if (!soft_roce)
		install_mock();
	adapters = host;
	memset(&chosen, 0, sizeof(chosen));
	lab_set("TRANSPORTS", "rc,tcp");
	/* The program picks the address, as a default route would; the user has named nothing. */
	lab_set("IFACE", "");
	setup.hints->tx_attr->tclass = tclass;
	node = ft_start(&setup);
	send = SEND(node, .len = SMALL);
	recv = RECV(node, .len = SMALL);
	while (!ft_event(node, "tcp_fallback")) {
		ft_progress();
		first = first ? first : chosen.device;
	}
	DELIVERED(send, recv);
	ft_barrier();
	ft_close(node);
	return first;
}

#define HOST(...) ((const struct adapter[]){ __VA_ARGS__, { 0 } })

static void expect(const struct adapter *host, const char *device, unsigned int port)
{
	const char *got = choose(host, FI_TC_UNSPEC);

	FT_CHECK(got && !strcmp(got, device), "chose %s, not %s", got ? got : "nothing", device);
	FT_EQ(chosen.init.port_num, port);
}

#define EXPECT(device, port, ...) FT_AT(expect(HOST(__VA_ARGS__), device, port))

LAB_TEST(choice, fastest_fabric_wins, .on = FT_RC)
{
	EXPECT("ib", 1, { "eth", { ROCE(X1, EDR, .own = true) } }, { "ib", { IB(X4, HDR) } });
	EXPECT("ib", 1, { "eth", { ROCE(X4, EDR, .own = true) } }, { "ib", { IB(X4, EDR) } });
	EXPECT("eth", 1, { "ib", { IB(X4, FDR) } }, { "eth", { ROCE(X4, NDR, .own = true) } });
	EXPECT("new", 2, { "old", { IB(X4, EDR) } },
	       { "new", { IB(X4, NDR, .down = true), IB(X4, HDR) } });
	/* Among equals, only the port under IPoIB is known to reach the peer. */
	EXPECT("second", 2, { "first", { IB(X4, HDR) } },
	       { "second", { IB(X4, HDR), IB(X4, HDR, .own = true) } });
	/* Within a subnet a LID is enough. */
	FT_EQ(chosen.rtr.ah_attr.dlid, 7);
	FT_EQ(chosen.rtr.ah_attr.is_global, false);
	FT_EQ(chosen.rtr.ah_attr.sl, 0);
}

LAB_TEST(choice, user_names_the_port, .on = FT_RC)
{
	const struct adapter *host =
		HOST({ "ib", { IB(X4, NDR), IB(X1, EDR) } },
		     { "eth", { ROCE(X1, EDR, .own = true) } }, { "other", { ROCE(X1, EDR) } });

	lab_set("DEVICE", "IB:2");
	FT_AT(expect(host, "ib", 2));
	lab_set("DEVICE", "other");
	FT_AT(expect(host, "other", 1));
	FT_EQ(chosen.rtr.ah_attr.grh.sgid_index, V2_ADDRESS);
	lab_set("DEVICE", "eth");
	lab_set("GID_INDEX", "2");
	FT_AT(expect(host, "eth", 1));
	FT_EQ(chosen.rtr.ah_attr.grh.sgid_index, V1_ADDRESS);
	FT_EQ(chosen.rtr.ah_attr.grh.traffic_class, 0);
	lab_set("DEVICE", "mlx9");
	FT_TRUE(!choose(host, FI_TC_UNSPEC));
	FT_TRUE(ft_output_count(
		"names \"mlx9\", but this host's RDMA devices are: ib, eth, other"));
}

LAB_TEST(choice, partition, .on = FT_RC)
{
	const struct adapter *bare =
		HOST({ "ib", { IB(X4, HDR, .pkeys = { 0x7fff, 0x0002, 0x8001, 0x8002 }) } });

	FT_AT(expect(bare, "ib", 1));
	FT_EQ(chosen.init.pkey_index, 2);
	ipoib_pkey = "0x8002\n";
	EXPECT("ib", 1, { "ib", { IB(X4, HDR, .own = true, .pkeys = { 0xffff, 0x0002 }) } });
	FT_EQ(chosen.init.pkey_index, 1);
	lab_set("PKEY", "0x2");
	lab_set("SERVICE_LEVEL", "5");
	FT_AT(expect(bare, "ib", 1));
	FT_EQ(chosen.init.pkey_index, 3);
	FT_EQ(chosen.rtr.ah_attr.sl, 5);
	lab_set("PKEY", "0x8009");
	FT_TRUE(!choose(bare, FI_TC_UNSPEC));
	FT_TRUE(ft_output_count("not in the partition"));
}

static unsigned int traffic_class(uint32_t hint)
{
	FT_TRUE(choose(HOST({ "eth", { ROCE(X4, EDR, .own = true) } }), hint));
	FT_EQ(chosen.rtr.ah_attr.grh.sgid_index, V2_ADDRESS);
	return chosen.rtr.ah_attr.grh.traffic_class;
}

LAB_TEST(choice, traffic_class, .on = FT_RC)
{
	FT_EQ(traffic_class(FI_TC_UNSPEC), 106);
	global_tclass = "Global tclass=96\n";
	FT_EQ(traffic_class(FI_TC_UNSPEC), 96);
	lab_set("TRAFFIC_CLASS", "0");
	FT_EQ(traffic_class(FI_TC_UNSPEC), 0);
	FT_EQ(traffic_class(fi_tc_dscp_set(46)), 46 << 2);
}

/* Rank 0 takes the other rank's device for an InfiniBand adapter. */
static ssize_t query_gids_with_infiniband(struct ibv_context *context, struct ibv_gid_entry *table,
					  size_t size, uint32_t flags, size_t entry_size)
{
	ssize_t count = ibv_query_gid_table(context, table, size, flags);

	for (ssize_t i = 0; i < count && !strcmp(context->device->name, "rxe1"); i++)
		table[i].gid_type = IBV_GID_TYPE_IB;
	return count;
}

static struct ibv_pd *note_device(struct ibv_context *context)
{
	chosen.device = chosen.device ? chosen.device : strdup(context->device->name);
	return ibv_alloc_pd(context);
}

LAB_TEST(choice, falls_back_to_the_interfaces_port, .on = LAB_VERBS)
{
	struct ft_node *node;

	if (ft_is(0))
		lab_hook("_ibv_query_gid_table", query_gids_with_infiniband);
	lab_hook("ibv_alloc_pd", note_device);
	lab_set("IFACE", "");
	node = ft_start(&(struct ft_setup){ .host = ft_host(ft_rank) });
	MOVE(node, 0, lab_map(LAB_LONG), LAB_LONG);
	FT_EQ(lab_bytes(node, "get"), LAB_LONG);
	FT_TRUE(!strcmp(chosen.device, "rxe1"));
}
