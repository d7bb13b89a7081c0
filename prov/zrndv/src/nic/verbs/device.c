/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Chooses the RDMA device, port and GID that serve an IP interface, and builds the address vector
 * by which a peer is reached from there.
 */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/fd.h"
#include "nic/verbs/port.h"

/* How well a GID suits a route's source, from worst to best. */
enum match {
	NO_MATCH,
	/* InfiniBand needs no IP interface, so any port may reach the peer. The probe will tell. */
	ANY_INFINIBAND,
	ROCE_V1,	/* on the interface, but it cannot cross a router */
	SAME_INTERFACE, /* RoCE v2 on the interface, or the port under an IPoIB interface */
	SAME_ADDRESS,	/* RoCE v2, and the GID is the source address itself */
};

enum { HOP_LIMIT = 64 };

const char zrndv_verbs_absence[] = "this host has no RDMA device";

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

/* Whether the interface is IP over this InfiniBand port. */
static bool is_ipoib_on(struct ibv_device *device, unsigned int port, unsigned int ifindex)
{
	char name[IF_NAMESIZE], path[160];
	unsigned int from_zero;
	FILE *file;
	bool same;

	if (!if_indextoname(ifindex, name))
		return false;
	snprintf(path, sizeof(path), "/sys/class/net/%s/device/infiniband/%s", name,
		 ibv_get_device_name(device));
	if (access(path, F_OK))
		return false;
	snprintf(path, sizeof(path), "/sys/class/net/%s/dev_port", name);
	file = fopen(path, "re");
	if (!file && errno == EMFILE && zrndv_fd_raise_limit())
		file = fopen(path, "re");
	if (!file)
		return false;
	same = fscanf(file, "%u", &from_zero) == 1 && from_zero + 1 == port;
	fclose(file);
	return same;
}

static enum match match_of(struct ibv_device *device, const struct ibv_gid_entry *gid,
			   const struct zrndv_route_source *source)
{
	struct in6_addr ip;

	if (gid->gid_type == IBV_GID_TYPE_IB)
		return is_ipoib_on(device, gid->port_num, source->ifindex) ? SAME_INTERFACE :
									     ANY_INFINIBAND;
	if (gid->ndev_ifindex != source->ifindex)
		return NO_MATCH;
	if (gid->gid_type == IBV_GID_TYPE_ROCE_V1)
		return ROCE_V1;
	memcpy(&ip, &gid->gid, sizeof(ip));
	return IN6_ARE_ADDR_EQUAL(&ip, &source->ip) ? SAME_ADDRESS : SAME_INTERFACE;
}

/*
 * If the device has an active port that matches better than *best, records it in `port`, raises
 * *best and returns true. The caller closes whichever context is no longer wanted.
 */
static bool choose_if_better(struct zrndv_verbs_port *port, struct ibv_context *context,
			     enum match *best)
{
	struct ibv_device_attr limits;
	struct ibv_gid_entry *table;
	struct ibv_port_attr attr;
	size_t size = 0;
	ssize_t count;

	if (ibv_query_device(context, &limits))
		return false;
	for (unsigned int number = 1; number <= limits.phys_port_cnt; number++)
		if (!ibv_query_port(context, number, &attr))
			size += attr.gid_tbl_len;
	table = size ? calloc(size, sizeof(*table)) : NULL;
	count = table ? ibv_query_gid_table(context, table, size, 0) : 0;

	for (ssize_t i = 0; i < count; i++) {
		enum match match = match_of(context->device, &table[i], &port->source);

		if (match <= *best || ibv_query_port(context, table[i].port_num, &attr) ||
		    attr.state != IBV_PORT_ACTIVE)
			continue;
		*best = match;
		port->context = context;
		port->limits = limits;
		port->attr = attr;
		port->gid = table[i];
	}
	free(table);
	return port->context == context;
}

int zrndv_verbs_device_open(struct zrndv_verbs_port *port)
{
	struct ibv_device **devices = list_devices(NULL);
	enum match best = NO_MATCH;

	if (!devices)
		return -FI_ENODEV;
	for (struct ibv_device **device = devices; *device && best != SAME_ADDRESS; device++) {
		struct ibv_context *context, *unwanted = port->context;

		/* iWARP connects only through rdma_cm. */
		if ((*device)->transport_type != IBV_TRANSPORT_IB)
			continue;
		context = ibv_open_device(*device);
		if (!context && errno == EMFILE && zrndv_fd_raise_limit())
			context = ibv_open_device(*device);
		if (!context || !choose_if_better(port, context, &best))
			unwanted = context;
		if (unwanted)
			ibv_close_device(unwanted);
	}
	ibv_free_device_list(devices);
	return port->context ? 0 : -FI_ENODEV;
}

struct ibv_ah_attr zrndv_verbs_ah_attr(const struct zrndv_verbs_port *port,
				       const struct zrndv_verbs_link_address *peer)
{
	struct ibv_ah_attr path = { .dlid = peer->lid, .port_num = port->gid.port_num };
	bool same_subnet = !memcmp(peer->gid, port->gid.gid.raw, sizeof(peer->gid) / 2);

	/* A LID is enough only within one InfiniBand subnet. All else needs a routing header. */
	if (port->gid.gid_type != IBV_GID_TYPE_IB || !same_subnet ||
	    port->attr.flags & IBV_QPF_GRH_REQUIRED) {
		path.is_global = 1;
		path.grh.sgid_index = port->gid.gid_index;
		path.grh.hop_limit = HOP_LIMIT;
		memcpy(path.grh.dgid.raw, peer->gid, sizeof(peer->gid));
	}
	return path;
}

int zrndv_verbs_describe(const struct zrndv_route_source *source,
			 struct zrndv_verbs_port_info *info)
{
	static const char *const kinds[] = { [IBV_GID_TYPE_IB] = "InfiniBand",
					     [IBV_GID_TYPE_ROCE_V1] = "RoCE v1",
					     [IBV_GID_TYPE_ROCE_V2] = "RoCE v2" };
	struct zrndv_verbs_port port = { .source = *source };
	int err = zrndv_verbs_device_open(&port);

	if (err)
		return err;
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
