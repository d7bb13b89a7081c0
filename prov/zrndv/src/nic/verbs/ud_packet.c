/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The memory of UD's packets, all of which comes from pools.
 *
 * A long packet that we send is built in a registered buffer, which the device reads at each
 * transmission, so its bytes are copied once. A peer that does not poll may hold such buffers for
 * long. So when none is left, a packet lies in unregistered memory and is copied again to leave.
 */
#include "nic/verbs/ud.h"

enum {
	SHORT_BYTES = 256,		       /* a datagram up to this size is cheap to copy */
	REGISTERED_MAX = 16 * ZRNDV_UD_WINDOW, /* packets, for all links */
};

void zrndv_ud_packets_open(struct zrndv_ud *ud)
{
	struct zrndv_verbs_port *port = ud->port;
	size_t mtu = zrndv_verbs_mtu_bytes(port->attr.active_mtu);
	size_t share = port->cache.memlock_limit / 16 / mtu;

	zrndv_pool_init(&ud->short_packets, sizeof(struct zrndv_ud_packet) + SHORT_BYTES);
	zrndv_pool_init(&ud->long_packets, sizeof(struct zrndv_ud_packet) +
						   sizeof(struct zrndv_ud_header) +
						   ZRNDV_UD_MESSAGE_MAX);
	ud->registered = (struct zrndv_verbs_pool){ .cache = &port->cache,
						    .buf_size = mtu,
						    .bufs_left = zrndv_min(share, REGISTERED_MAX) };
}

void zrndv_ud_packets_shrink(struct zrndv_ud *ud)
{
	zrndv_pool_shrink(&ud->short_packets);
	zrndv_pool_shrink(&ud->long_packets);
}

void zrndv_ud_packets_close(struct zrndv_ud *ud)
{
	zrndv_pool_destroy(&ud->short_packets);
	zrndv_pool_destroy(&ud->long_packets);
	zrndv_verbs_pool_destroy(&ud->registered);
}

static struct zrndv_verbs_buf *get_registered(struct zrndv_ud *ud)
{
	struct zrndv_verbs_buf *buf = zrndv_verbs_buf_get(&ud->registered);

	/* Without this, each later packet would try a registration that fails. */
	if (!buf)
		ud->registered.bufs_left = 0;
	return buf;
}

struct zrndv_ud_packet *zrndv_ud_packet_get(struct zrndv_ud *ud, size_t len, bool to_send)
{
	bool is_short = sizeof(struct zrndv_ud_header) + len <= SHORT_BYTES;
	struct zrndv_verbs_buf *buf = to_send && !is_short ? get_registered(ud) : NULL;
	struct zrndv_pool *pool = is_short || buf ? &ud->short_packets : &ud->long_packets;
	struct zrndv_ud_packet *packet = zrndv_pool_get(pool);

	assert(len <= ZRNDV_UD_MESSAGE_MAX);
	if (!packet) {
		zrndv_verbs_buf_put(&ud->registered, buf);
		return NULL;
	}
	*packet = (struct zrndv_ud_packet){ .item = packet->item,
					    .pool = pool,
					    .buf = buf,
					    .header = buf ? (void *)buf->bytes : packet + 1,
					    .len = len,
					    .users = 1 };
	return packet;
}

void zrndv_ud_packet_put(struct zrndv_ud *ud, struct zrndv_ud_packet *packet)
{
	if (!packet || --packet->users)
		return;
	zrndv_verbs_buf_put(&ud->registered, packet->buf);
	zrndv_pool_put(packet->pool, &packet->item);
}

void zrndv_ud_drop_first(struct zrndv_ud *ud, struct zrndv_ud_packets *packets)
{
	struct zrndv_ud_packet *packet = STAILQ_FIRST(packets);

	assert(packet);
	STAILQ_REMOVE_HEAD(packets, entry);
	zrndv_ud_packet_put(ud, packet);
}

void zrndv_ud_drop_all(struct zrndv_ud *ud, struct zrndv_ud_packets *packets)
{
	while (!STAILQ_EMPTY(packets))
		zrndv_ud_drop_first(ud, packets);
}
