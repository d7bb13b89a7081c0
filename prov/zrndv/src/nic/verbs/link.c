/* SPDX-License-Identifier: BSD-2-Clause */
/* The part of a link that RC and UD share: its place in the table, credits, and delivery. */
#include <stdlib.h>
#include <sys/random.h>

#include "nic/verbs/port.h"

struct zrndv_verbs_held {
	STAILQ_ENTRY(zrndv_verbs_held) entry;
	size_t header_len, len;
	char frame[];
};

int zrndv_verbs_link_init(struct zrndv_verbs_link *link, struct zrndv_verbs_port *port,
			  struct zrndv_verbs_address *address)
{
	size_t index = port->links_full_to;

	if (getrandom(&link->nonce, sizeof(link->nonce), 0) < 0)
		return -errno;
	while (index < port->link_slots && port->links[index])
		index++;
	if (index == port->link_slots) {
		size_t slots = 2 * index + 16;
		struct zrndv_verbs_link **grown = reallocarray(port->links, slots, sizeof(link));

		if (!grown)
			return -FI_ENOMEM;
		memset(grown + index, 0, (slots - index) * sizeof(link));
		port->links = grown;
		port->link_slots = slots;
	}
	port->links[index] = link;
	port->links_full_to = index + 1;
	link->link.nic = port->nic;
	link->port = port;
	link->index = index;
	link->credits = ZRNDV_VERBS_CREDITS;
	STAILQ_INIT(&link->held);

	*address = (struct zrndv_verbs_address){ .lid = port->attr.lid,
						 .gid_type = port->gid.gid_type,
						 .mtu = port->attr.active_mtu,
						 .index = link->index,
						 .nonce = link->nonce };
	memcpy(address->gid, port->gid.gid.raw, sizeof(address->gid));
	return 0;
}

static void drop_first(struct zrndv_verbs_link *link)
{
	struct zrndv_verbs_held *held = STAILQ_FIRST(&link->held);

	STAILQ_REMOVE_HEAD(&link->held, entry);
	free(held);
	if (!--link->held_count && link->admitted)
		TAILQ_REMOVE(&link->port->holding, link, holding);
}

void zrndv_verbs_link_end(struct zrndv_verbs_link *link)
{
	link->link.err = -FI_ESHUTDOWN;
	link->deaf = true;
	while (link->held_count)
		drop_first(link);
}

void zrndv_verbs_link_unlist(struct zrndv_verbs_link *link)
{
	link->port->links[link->index] = NULL;
	link->port->links_full_to = zrndv_min(link->port->links_full_to, link->index);
}

void zrndv_verbs_fail(struct zrndv_verbs_link *link, int err, const char *why)
{
	if (link->committed) {
		zrndv_link_fail(&link->link, err, why);
	} else if (!link->link.err) {
		link->link.err = err;
		link->link.why = why;
	}
}

void zrndv_verbs_fail_all(struct zrndv_verbs_port *port, unsigned int mask, const char *why)
{
	for (size_t i = 0; i < port->link_slots; i++)
		if (port->links[i] && mask & 1U << port->links[i]->link.transport)
			zrndv_verbs_fail(port->links[i], -FI_EIO, why);
}

void zrndv_verbs_deafen(struct zrndv_verbs_link *link, int err, const char *why)
{
	zrndv_verbs_fail(link, err, why);
	link->deaf = true;
}

void zrndv_verbs_malformed(struct zrndv_verbs_link *link)
{
	zrndv_verbs_deafen(link, -EPROTO, "it sent a malformed frame");
}

void zrndv_verbs_credit(struct zrndv_verbs_link *link, unsigned int credits)
{
	link->credits += credits;
	if (link->credits > ZRNDV_VERBS_CREDITS)
		zrndv_verbs_malformed(link);
}

/* False if the host wants the frame again later. */
static bool deliver(struct zrndv_verbs_link *link, const char *frame, size_t header_len, size_t len)
{
	int err = link->link.nic->env->callbacks->deliver(&link->link, frame, header_len,
							  frame + header_len, len - header_len,
							  len - header_len);

	if (err == -FI_EAGAIN)
		return false;
	if (err)
		zrndv_verbs_deafen(link, err, "it sent a malformed frame");
	link->owed++;
	return true;
}

void zrndv_verbs_receive(struct zrndv_verbs_link *link, const char *frame, size_t header_len,
			 size_t len)
{
	struct zrndv_verbs_held *held;

	if (!header_len || header_len > ZRNDV_HEADER_MAX || header_len > len ||
	    link->held_count >= ZRNDV_VERBS_CREDITS)
		zrndv_verbs_malformed(link);
	if (link->deaf ||
	    (link->admitted && !link->held_count && deliver(link, frame, header_len, len)))
		return;

	held = malloc(sizeof(*held) + len);
	if (!held) {
		zrndv_verbs_deafen(link, -FI_ENOMEM, NULL);
		return;
	}
	held->header_len = header_len;
	held->len = len;
	memcpy(held->frame, frame, len);
	STAILQ_INSERT_TAIL(&link->held, held, entry);
	if (!link->held_count++ && link->admitted)
		TAILQ_INSERT_TAIL(&link->port->holding, link, holding);
}

bool zrndv_verbs_hand_over(struct zrndv_verbs_link *link)
{
	unsigned int before = link->held_count;

	while (link->admitted && link->held_count) {
		struct zrndv_verbs_held *held = STAILQ_FIRST(&link->held);

		if (!link->deaf && !deliver(link, held->frame, held->header_len, held->len))
			break;
		drop_first(link);
	}
	return link->held_count != before;
}

bool zrndv_verbs_drain_held(struct zrndv_verbs_link *link)
{
	zrndv_verbs_hand_over(link);
	return !link->admitted || !link->held_count;
}

bool zrndv_verbs_proven(struct zrndv_link *link)
{
	return zrndv_verbs_link_of(link)->proven;
}

void zrndv_verbs_commit(struct zrndv_link *link)
{
	zrndv_verbs_link_of(link)->committed = true;
}

void zrndv_verbs_admit(struct zrndv_link *base)
{
	struct zrndv_verbs_link *link = zrndv_verbs_link_of(base);

	link->admitted = true;
	if (link->held_count)
		TAILQ_INSERT_TAIL(&link->port->holding, link, holding);
}
