/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The part of a link that RC and UD share: its entry in the port's table, its credits, its measure
 * of traffic, its failure, and the delivery of its frames in order, including those that have to be
 * deferred.
 */
#include <stdlib.h>
#include <sys/random.h>

#include "nic/verbs/port.h"

struct zrndv_verbs_deferred {
	struct zrndv_pool_item item;
	STAILQ_ENTRY(zrndv_verbs_deferred) entry;
	size_t header_len, len;
	char frame[];
};

/* The most payload in a deferred frame of each size. There is room for a header besides. */
static size_t payload_room(size_t size)
{
	return (size_t)256 << size;
}

void zrndv_verbs_deferred_pools_init(struct zrndv_verbs_port *port)
{
	for (size_t i = 0; i < ZRNDV_VERBS_DEFERRED_SIZES; i++)
		zrndv_pool_init(&port->deferred_pools[i], sizeof(struct zrndv_verbs_deferred) +
								  ZRNDV_HEADER_MAX +
								  payload_room(i));
}

/* `len` includes the header, and is at most that of a receive buffer. */
static struct zrndv_pool *pool_for(struct zrndv_verbs_port *port, size_t len)
{
	size_t size = 0;

	while (len > ZRNDV_HEADER_MAX + payload_room(size))
		size++;
	assert(size < ZRNDV_VERBS_DEFERRED_SIZES);
	return &port->deferred_pools[size];
}

int zrndv_verbs_link_init(struct zrndv_verbs_link *link, struct zrndv_verbs_port *port,
			  struct zrndv_verbs_link_address *address)
{
	size_t index = port->first_free_link;

	if (getrandom(&link->nonce, sizeof(link->nonce), 0) < 0)
		return -errno;
	while (index < port->link_capacity && port->links[index])
		index++;
	if (index == port->link_capacity) {
		size_t capacity = 2 * index + 16;
		struct zrndv_verbs_link **grown = reallocarray(port->links, capacity, sizeof(link));

		if (!grown)
			return -FI_ENOMEM;
		memset(grown + index, 0, (capacity - index) * sizeof(link));
		port->links = grown;
		port->link_capacity = capacity;
	}
	port->links[index] = link;
	port->first_free_link = index + 1;
	port->link_count++;
	link->link.nic = port->nic;
	link->port = port;
	link->index = index;
	link->lap_began = zrndv_now();
	link->credits = link->window = ZRNDV_VERBS_CREDITS;
	STAILQ_INIT(&link->deferred);

	*address = (struct zrndv_verbs_link_address){ .lid = port->attr.lid,
						      .gid_type = port->gid.gid_type,
						      .mtu = port->attr.active_mtu,
						      .index = link->index,
						      .nonce = link->nonce };
	memcpy(address->gid, port->gid.gid.raw, sizeof(address->gid));
	return 0;
}

static void drop_first(struct zrndv_verbs_link *link)
{
	struct zrndv_verbs_deferred *deferred = STAILQ_FIRST(&link->deferred);

	assert(deferred && link->deferred_count);
	STAILQ_REMOVE_HEAD(&link->deferred, entry);
	zrndv_pool_put(pool_for(link->port, deferred->len), &deferred->item);
	if (!--link->deferred_count && link->receiving)
		TAILQ_REMOVE(&link->port->deferring, link, deferring);
}

void zrndv_verbs_link_shutdown(struct zrndv_verbs_link *link)
{
	struct zrndv_verbs_nic *verbs = zrndv_verbs_nic_of(link->link.nic);

	if (verbs->busiest == link)
		verbs->busiest = NULL;
	link->link.err = -FI_ESHUTDOWN;
	link->rx_stopped = true;
	while (link->deferred_count)
		drop_first(link);
}

void zrndv_verbs_link_remove(struct zrndv_verbs_link *link)
{
	assert(link->port->links[link->index] == link && !link->deferred_count);
	link->port->links[link->index] = NULL;
	link->port->link_count--;
	link->port->first_free_link = zrndv_min(link->port->first_free_link, link->index);
}

void zrndv_verbs_fail(struct zrndv_verbs_link *link, int err, const char *why)
{
	if (link->sending) {
		zrndv_link_fail(&link->link, err, why);
	} else if (!link->link.err) {
		link->link.err = err;
		link->link.why = why;
	}
}

void zrndv_verbs_fail_all(struct zrndv_verbs_port *port, unsigned int mask, const char *why)
{
	for (size_t i = 0; i < port->link_capacity; i++)
		if (port->links[i] && mask & 1U << port->links[i]->link.transport)
			zrndv_verbs_fail(port->links[i], -FI_EIO, why);
}

void zrndv_verbs_fail_rx(struct zrndv_verbs_link *link, int err, const char *why)
{
	zrndv_verbs_fail(link, err, why);
	link->rx_stopped = true;
}

void zrndv_verbs_fail_malformed(struct zrndv_verbs_link *link)
{
	zrndv_verbs_fail_rx(link, -EPROTO, "it sent a malformed frame");
}

void zrndv_verbs_end_lap(struct zrndv_verbs_link *link)
{
	struct zrndv_verbs_nic *verbs = zrndv_verbs_nic_of(link->link.nic);
	uint64_t now = zrndv_now();

	link->lap = (now - link->lap_began) / (link->traffic / ZRNDV_VERBS_LAP);
	link->lap_began = now;
	link->traffic = 0;
	if (link->link.transport == ZRNDV_UD && !link->link.err && now >= link->migrate_after &&
	    (!verbs->busiest || link->lap < verbs->busiest->lap))
		verbs->busiest = link;
}

/* A returned credit stands for a frame that we have sent. */
void zrndv_verbs_add_credits(struct zrndv_verbs_link *link, unsigned int credits)
{
	zrndv_verbs_count_traffic(link, credits);
	link->credits += credits;
	if (link->credits > ZRNDV_VERBS_CREDITS)
		zrndv_verbs_fail_malformed(link);
}

/* False if the deliver callback wants the frame again later. */
static bool deliver(struct zrndv_verbs_link *link, const char *frame, size_t header_len, size_t len)
{
	int err = link->link.nic->env->callbacks->deliver(&link->link, frame, header_len,
							  frame + header_len, len - header_len,
							  len - header_len);

	if (err == -FI_EAGAIN)
		return false;
	if (err)
		zrndv_verbs_fail_rx(link, err, "it sent a malformed frame");
	link->credits_owed++;
	zrndv_verbs_count_traffic(link, 1);
	return true;
}

void zrndv_verbs_receive(struct zrndv_verbs_link *link, const char *frame, size_t header_len,
			 size_t len)
{
	struct zrndv_verbs_deferred *deferred;

	/* A peer that keeps to its credits cannot have more frames deferred than this. */
	if (!header_len || header_len > ZRNDV_HEADER_MAX || header_len > len ||
	    link->deferred_count >= ZRNDV_VERBS_CREDITS)
		zrndv_verbs_fail_malformed(link);
	if (link->rx_stopped ||
	    (link->receiving && !link->deferred_count && deliver(link, frame, header_len, len)))
		return;

	deferred = zrndv_pool_get(pool_for(link->port, len));
	if (!deferred) {
		zrndv_verbs_fail_rx(link, -FI_ENOMEM, NULL);
		return;
	}
	deferred->header_len = header_len;
	deferred->len = len;
	memcpy(deferred->frame, frame, len);
	STAILQ_INSERT_TAIL(&link->deferred, deferred, entry);
	if (!link->deferred_count++ && link->receiving)
		TAILQ_INSERT_TAIL(&link->port->deferring, link, deferring);
}

bool zrndv_verbs_deliver_deferred(struct zrndv_verbs_link *link)
{
	unsigned int before = link->deferred_count;

	while (link->receiving && link->deferred_count) {
		struct zrndv_verbs_deferred *deferred = STAILQ_FIRST(&link->deferred);

		if (!link->rx_stopped &&
		    !deliver(link, deferred->frame, deferred->header_len, deferred->len))
			break;
		drop_first(link);
	}
	return link->deferred_count != before;
}

bool zrndv_verbs_drain_deferred(struct zrndv_verbs_link *link)
{
	zrndv_verbs_deliver_deferred(link);
	return !link->receiving || !link->deferred_count;
}

bool zrndv_verbs_probe_passed(struct zrndv_link *link)
{
	return zrndv_verbs_link_of(link)->probe_passed;
}

void zrndv_verbs_start_sending(struct zrndv_link *link)
{
	zrndv_verbs_link_of(link)->sending = true;
}

void zrndv_verbs_start_receiving(struct zrndv_link *base)
{
	struct zrndv_verbs_link *link = zrndv_verbs_link_of(base);

	assert(!link->receiving);
	link->receiving = true;
	if (link->deferred_count)
		TAILQ_INSERT_TAIL(&link->port->deferring, link, deferring);
}
