/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What a port's packets carry: the partition, the traffic class, and the address vector by which a
 * peer is reached. The defaults come from sysfs, where the fabric's administrator has set them.
 */
#include <endian.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#include "base/fd.h"
#include "nic/verbs/port.h"

enum { HOP_LIMIT = 64 };
enum { PKEY_FULL_MEMBER = 0x8000, PKEY_PARTITION = 0x7fff };
/* DSCP 26 with ECN, which switches for RoCE commonly make lossless, and which UCX uses. */
enum { ROCE_V2_TRAFFIC_CLASS = 106 };

/* The number at the start of a file, behind `label`; or -1. */
static int read_number(const char *path, const char *label)
{
	FILE *file = fopen(path, "re");
	size_t skip = strlen(label);
	char line[64];
	int number;

	if (!file && errno == EMFILE && zrndv_fd_raise_limit())
		file = fopen(path, "re");
	if (!file)
		return -1;
	if (!fgets(line, sizeof(line), file) || strncmp(line, label, skip) ||
	    sscanf(line + skip, "%i", &number) != 1)
		number = -1;
	fclose(file);
	return number;
}

static int interface_number(unsigned int ifindex, const char *attribute)
{
	char name[IF_NAMESIZE], path[PATH_MAX];

	if (!if_indextoname(ifindex, name))
		return -1;
	snprintf(path, sizeof(path), "/sys/class/net/%s/%s", name, attribute);
	return read_number(path, "");
}

bool zrndv_verbs_is_ipoib_on(struct ibv_device *device, unsigned int port, unsigned int ifindex)
{
	char name[IF_NAMESIZE], path[PATH_MAX];

	if (!if_indextoname(ifindex, name))
		return false;
	snprintf(path, sizeof(path), "/sys/class/net/%s/device/infiniband/%s", name,
		 ibv_get_device_name(device));
	return !access(path, F_OK) && interface_number(ifindex, "dev_port") + 1 == (int)port;
}

/* Two limited members of a partition cannot talk, so an entry with full membership is preferred. */
bool zrndv_verbs_find_partition(const struct zrndv_verbs_port *port, struct ibv_context *context,
				const struct ibv_gid_entry *gid, const struct ibv_port_attr *attr,
				bool ipoib, struct zrndv_verbs_partition *found)
{
	int wanted = ipoib ? interface_number(port->source.ifindex, "pkey") : -1;

	*found = (struct zrndv_verbs_partition){ 0 };
	if (gid->gid_type != IBV_GID_TYPE_IB)
		return true;
	if (port->params->pkey != ZRNDV_UNSET)
		wanted = (int)port->params->pkey;
	for (int i = 0; i < attr->pkey_tbl_len && !(found->pkey & PKEY_FULL_MEMBER); i++) {
		__be16 raw;
		uint16_t pkey = ibv_query_pkey(context, gid->port_num, i, &raw) ? 0 : be16toh(raw);

		if (!(pkey & PKEY_PARTITION) || (wanted >= 0 && (pkey ^ wanted) & PKEY_PARTITION))
			continue;
		if (!found->pkey || pkey & PKEY_FULL_MEMBER)
			*found = (struct zrndv_verbs_partition){ (uint16_t)i, pkey };
	}
	return found->pkey;
}

uint8_t zrndv_verbs_traffic_class(const struct zrndv_verbs_port *port)
{
	char path[PATH_MAX];
	int global;

	if (port->params->traffic_class != ZRNDV_UNSET)
		return (uint8_t)port->params->traffic_class;
	if (port->gid.gid_type != IBV_GID_TYPE_ROCE_V2)
		return 0;
	snprintf(path, sizeof(path), "%s/tc/%u/traffic_class", port->context->device->ibdev_path,
		 port->gid.port_num);
	global = read_number(path, "Global tclass=");
	return global >= 0 && global <= UINT8_MAX ? (uint8_t)global : ROCE_V2_TRAFFIC_CLASS;
}

struct ibv_ah_attr zrndv_verbs_ah_attr(const struct zrndv_verbs_port *port,
				       const struct zrndv_verbs_link_address *peer)
{
	struct ibv_ah_attr path = { .dlid = peer->lid,
				    .sl = (uint8_t)port->params->service_level,
				    .port_num = port->gid.port_num };
	bool same_subnet = !memcmp(peer->gid, port->gid.gid.raw, sizeof(peer->gid) / 2);

	/*
	 * A LID is enough only within one InfiniBand subnet. All else needs a routing header, and
	 * so does a traffic class.
	 */
	if (port->gid.gid_type != IBV_GID_TYPE_IB || !same_subnet || port->traffic_class ||
	    port->attr.flags & IBV_QPF_GRH_REQUIRED) {
		path.is_global = 1;
		path.grh.sgid_index = port->gid.gid_index;
		path.grh.hop_limit = HOP_LIMIT;
		path.grh.traffic_class = port->traffic_class;
		memcpy(path.grh.dgid.raw, peer->gid, sizeof(peer->gid));
	}
	return path;
}
