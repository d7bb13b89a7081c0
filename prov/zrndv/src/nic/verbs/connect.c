/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The steps that make a link on either transport, and the attempt that follows when its probe
 * fails: a smaller MTU if only large packets are lost, and otherwise the interface's own port.
 */
#include "nic/verbs/rc.h"
#include "nic/verbs/ud.h"

/* The largest that fits into a standard Ethernet frame. */
#define SMALL_MTU IBV_MTU_1024

int zrndv_verbs_create_link(struct zrndv_verbs_port *port, enum zrndv_transport transport,
			    unsigned int attempt, struct zrndv_link **made,
			    struct zrndv_verbs_link_address *address, const char **why)
{
	struct zrndv_verbs_link *link;
	int err = transport == ZRNDV_RC ? zrndv_rc_create_link(port, made, address, why) :
					  zrndv_ud_create_link(port, made, address, why);

	if (err)
		return err;
	if (attempt & ZRNDV_VERBS_SMALL_MTU)
		address->mtu = zrndv_min(address->mtu, SMALL_MTU);
	if (port->has_second_choice)
		address->gid_type |= ZRNDV_VERBS_HAS_SECOND_PORT;
	link = zrndv_verbs_link_of(*made);
	link->attempt = attempt;
	link->mtu = address->mtu;
	link->second_port = port->has_second_choice;
	return 0;
}

int zrndv_verbs_connect(struct zrndv_link *base, const struct zrndv_upgrade_address *opaque)
{
	struct zrndv_verbs_link *link = zrndv_verbs_link_of(base);
	struct zrndv_verbs_link_address peer;
	int err;

	memcpy(&peer, opaque->bytes, sizeof(peer));
	link->second_port |= peer.gid_type & ZRNDV_VERBS_HAS_SECOND_PORT;
	peer.gid_type &= ~ZRNDV_VERBS_HAS_SECOND_PORT;
	if (peer.gid_type != link->port->gid.gid_type || peer.mtu < IBV_MTU_256 ||
	    peer.mtu > IBV_MTU_4096) {
		zrndv_verbs_fail(link, -FI_ENETUNREACH, "its port is on another kind of network");
		return base->err;
	}
	link->peer_index = peer.index;
	link->mtu = peer.mtu = zrndv_min(link->mtu, peer.mtu);
	err = base->transport == ZRNDV_RC ? zrndv_rc_connect(zrndv_rc_link_of(base), &peer) :
					    zrndv_ud_connect(zrndv_ud_link_of(base), &peer);
	if (err)
		zrndv_verbs_fail(link, err, "the device finds no path to its port");
	return err;
}

void zrndv_verbs_probe(struct zrndv_link *link)
{
	if (link->transport == ZRNDV_UD)
		zrndv_ud_probe(zrndv_ud_link_of(link));
	else
		zrndv_rc_probe(zrndv_rc_link_of(link));
}

/* UD finds its MTU within one probe, and so never sets path_exists. */
unsigned int zrndv_verbs_next_attempt(struct zrndv_link *base)
{
	const struct zrndv_verbs_link *link = zrndv_verbs_link_of(base);

	if (link->path_exists && !link->probe_passed && link->mtu > SMALL_MTU)
		return link->attempt | ZRNDV_VERBS_SMALL_MTU;
	if (link->second_port && !(link->attempt & ZRNDV_VERBS_SECOND_PORT))
		return ZRNDV_VERBS_SECOND_PORT;
	return 0;
}
