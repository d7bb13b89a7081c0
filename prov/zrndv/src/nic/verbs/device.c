/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Chooses the RDMA device, port and GID for the links that start from an IP interface. Each GID of
 * each active port that the settings allow is a candidate, and the best by rank_of wins.
 */
#include <stdio.h>
#include <stdlib.h>

#include "base/fd.h"
#include "base/log.h"
#include "nic/verbs/port.h"

const char zrndv_verbs_absence[] = "this host has no RDMA device";

/* A candidate's merits, the weightiest first. The first that differs decides, and higher wins. */
struct rank {
	uint64_t key[8];
};

struct search {
	struct zrndv_verbs_port *port;		 /* holds the best candidate so far */
	const struct zrndv_device_choice *named; /* this rail's entry of FI_ZRNDV_DEVICE, or NULL */
	struct rank best;
	bool best_is_own, saw_own; /* of the ports that belong to the interface itself */
	bool saw_named;
	const char *why; /* there is no candidate */
};

static struct ibv_device **list_devices(int *count)
{
	struct ibv_device **devices = ibv_get_device_list(count);

	if (!devices && errno == EMFILE && zrndv_fd_raise_limit())
		devices = ibv_get_device_list(count);
	return devices;
}

bool zrndv_verbs_present(void)
{
	int count = 0;
	struct ibv_device **devices = list_devices(&count);

	if (devices)
		ibv_free_device_list(devices);
	return count;
}

/* In Mbit/s. Each of the two attributes has one bit set, and RoCE ports use the same encoding. */
static uint64_t speed_of(const struct ibv_port_attr *attr)
{
	static const unsigned int lanes[] = { 0, 1, 4, 8, 12, 2 };
	static const unsigned int lane_speeds[] = { 0,	   2500,  5000,	 10000, 10000,
						    14000, 25000, 50000, 100000 };

	return (uint64_t)lanes[__builtin_ffs(attr->active_width & 0x1f)] *
	       lane_speeds[__builtin_ffs(attr->active_speed)];
}

static struct rank rank_of(const struct search *search, const struct ibv_gid_entry *gid,
			   const struct ibv_port_attr *attr, bool own)
{
	const struct zrndv_verbs_port *port = search->port;
	bool infiniband = gid->gid_type == IBV_GID_TYPE_IB;
	struct in6_addr ip;

	memcpy(&ip, &gid->gid, sizeof(ip));
	return (struct rank){ {
		own && (port->is_second_choice || *port->params->iface),
		speed_of(attr),
		infiniband,
		own,
		/* RoCE v1 cannot cross a router, and nor can a link-local address. */
		gid->gid_type == IBV_GID_TYPE_ROCE_V2,
		!infiniband && IN6_ARE_ADDR_EQUAL(&ip, &port->source.ip),
		!infiniband && !IN6_IS_ADDR_LINKLOCAL(&ip),
		!infiniband && IN6_IS_ADDR_V4MAPPED(&ip),
	} };
}

static bool beats(struct rank a, struct rank b)
{
	for (size_t i = 0; i < ZRNDV_COUNT(a.key); i++)
		if (a.key[i] != b.key[i])
			return a.key[i] > b.key[i];
	return false;
}

/*
 * Whether a port that is not the interface's own may serve it. InfiniBand needs no IP interface,
 * so any of its ports may reach the peer, and the probe will tell.
 */
static bool may_stand_in(const struct search *search, const struct ibv_gid_entry *gid)
{
	const struct zrndv_verbs_port *port = search->port;

	if (search->named)
		return true;
	if (port->source.rail || port->source.own_port)
		return false;
	return gid->gid_type == IBV_GID_TYPE_IB || port->params->gid_index != ZRNDV_UNSET;
}

static void consider(struct search *search, struct ibv_context *context,
		     const struct ibv_gid_entry *gid)
{
	struct zrndv_verbs_port *port = search->port;
	bool ipoib = gid->gid_type == IBV_GID_TYPE_IB &&
		     zrndv_verbs_is_ipoib_on(context->device, gid->port_num, port->source.ifindex);
	bool own = ipoib ||
		   (gid->gid_type != IBV_GID_TYPE_IB && gid->ndev_ifindex == port->source.ifindex);
	struct zrndv_verbs_partition partition;
	struct ibv_port_attr attr;
	struct rank rank;

	if ((search->named && search->named->port && search->named->port != gid->port_num) ||
	    (port->params->gid_index != ZRNDV_UNSET && port->params->gid_index != gid->gid_index) ||
	    (!own && !may_stand_in(search, gid)) || ibv_query_port(context, gid->port_num, &attr) ||
	    attr.state != IBV_PORT_ACTIVE)
		return;
	if (!zrndv_verbs_find_partition(port, context, gid, &attr, ipoib, &partition)) {
		search->why = "the RDMA port is not in the partition (see FI_ZRNDV_PKEY)";
		return;
	}
	search->saw_own |= own;
	rank = rank_of(search, gid, &attr, own);
	if (port->context && !beats(rank, search->best))
		return;
	search->best = rank;
	search->best_is_own = own;
	port->context = context;
	port->attr = attr;
	port->gid = *gid;
	port->pkey_index = partition.index;
	port->pkey = partition.pkey;
}

/* Sets port->context to this device if it has the best candidate so far. */
static void search_device(struct search *search, struct ibv_context *context)
{
	struct ibv_device_attr limits;
	struct ibv_gid_entry *table;
	struct ibv_port_attr attr;
	size_t size = 0;
	ssize_t count;

	if (ibv_query_device(context, &limits))
		return;
	for (unsigned int number = 1; number <= limits.phys_port_cnt; number++)
		if (!ibv_query_port(context, number, &attr))
			size += attr.gid_tbl_len;
	table = size ? calloc(size, sizeof(*table)) : NULL;
	count = table ? ibv_query_gid_table(context, table, size, 0) : 0;
	for (ssize_t i = 0; i < count; i++)
		consider(search, context, &table[i]);
	free(table);
	if (search->port->context == context)
		search->port->limits = limits;
}

static void alert_unknown(const char *name, struct ibv_device **devices)
{
	char list[512] = "none";
	size_t used = 0;

	for (; *devices && used < sizeof(list); devices++)
		used += snprintf(list + used, sizeof(list) - used, "%s%s", used ? ", " : "",
				 ibv_get_device_name(*devices));
	zrndv_alert("FI_ZRNDV_DEVICE names \"%s\", but this host's RDMA devices are: %s", name,
		    list);
}

static void search_devices(struct search *search, struct ibv_device **devices)
{
	for (struct ibv_device **device = devices; *device; device++) {
		struct ibv_context *context, *before = search->port->context;

		if (search->named && strcasecmp(search->named->name, ibv_get_device_name(*device)))
			continue;
		search->saw_named = true;
		/* iWARP connects only through rdma_cm. */
		if ((*device)->transport_type != IBV_TRANSPORT_IB)
			continue;
		context = ibv_open_device(*device);
		if (!context && errno == EMFILE && zrndv_fd_raise_limit())
			context = ibv_open_device(*device);
		if (!context)
			continue;
		search_device(search, context);
		if (search->port->context != context)
			ibv_close_device(context);
		else if (before)
			ibv_close_device(before);
	}
	if (search->named && !search->saw_named)
		alert_unknown(search->named->name, devices);
}

const char *zrndv_verbs_device_open(struct zrndv_verbs_port *port)
{
	const struct zrndv_device_list *named = &port->params->devices;
	struct search search = { .port = port, .why = "no active RDMA port serves the interface" };
	struct ibv_device **devices = list_devices(NULL);

	if (!devices)
		return search.why;
	if (port->source.rail < named->count)
		search.named = &named->entry[port->source.rail];
	if (search.named || port->params->gid_index != ZRNDV_UNSET)
		search.why = "no active RDMA port fits FI_ZRNDV_DEVICE and FI_ZRNDV_GID_INDEX";
	search_devices(&search, devices);
	ibv_free_device_list(devices);
	if (!port->context)
		return search.why;
	port->has_second_choice = search.saw_own && !search.best_is_own;
	port->traffic_class = zrndv_verbs_traffic_class(port);
	return NULL;
}

int zrndv_verbs_describe(const struct zrndv_route_source *source,
			 struct zrndv_verbs_port_info *info)
{
	static const char *const kinds[] = { [IBV_GID_TYPE_IB] = "InfiniBand",
					     [IBV_GID_TYPE_ROCE_V1] = "RoCE v1",
					     [IBV_GID_TYPE_ROCE_V2] = "RoCE v2" };
	struct zrndv_params params;
	struct zrndv_verbs_port port = { .source = *source, .params = &params };

	if (zrndv_params_read(&params) || zrndv_verbs_device_open(&port))
		return -FI_ENODEV;
	*info = (struct zrndv_verbs_port_info){ .port = port.gid.port_num,
						.gid_index = port.gid.gid_index,
						.kind = kinds[port.gid.gid_type],
						.mtu = zrndv_verbs_mtu_bytes(
							port.attr.active_mtu) };
	snprintf(info->device, sizeof(info->device), "%s",
		 ibv_get_device_name(port.context->device));
	ibv_close_device(port.context);
	return 0;
}
