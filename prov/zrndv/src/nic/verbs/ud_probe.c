/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * UD's probe, which finds the MTU of one direction of a link. A switch on the path may drop what
 * both ports allow, and says nothing.
 *
 * A round is a PROBE of the size under test, which is sent once, and then a PROBE_QUERY, which is
 * resent until it arrives. The peer's PROBE_REPLY gives the largest PROBE that it has had. So a
 * size fails only by the peer's word, and never because the peer was not polling.
 */
#include "base/log.h"
#include "nic/verbs/ud.h"

/* A size has failed after so many rounds. One would mistake a chance loss for a limit. */
enum { ROUNDS_MAX = 4 };

void zrndv_ud_probe(struct zrndv_ud_link *link)
{
	link->probe_rounds++;
	zrndv_ud_send_padded(link, ZRNDV_UD_PROBE, link->mtu);
	zrndv_ud_send_control(link, ZRNDV_UD_PROBE_QUERY, NULL, 0);
}

void zrndv_ud_handle_probe(struct zrndv_ud_link *link, size_t len)
{
	if (len <= link->peer_mtu || !zrndv_ud_mtu_is_valid(link, len))
		return;
	link->peer_mtu = len;
	link->base.link.segment = link->segment_packets * len;
}

void zrndv_ud_handle_probe_query(struct zrndv_ud_link *link)
{
	zrndv_ud_send_control(link, ZRNDV_UD_PROBE_REPLY, &link->peer_mtu, sizeof(link->peer_mtu));
}

void zrndv_ud_handle_probe_reply(struct zrndv_ud_link *link, uint32_t largest)
{
	if (!link->probe_rounds || link->base.probe_passed) {
		zrndv_verbs_fail_malformed(&link->base);
		return;
	}
	if (largest >= link->mtu) {
		link->base.probe_passed = true;
		if (link->mtu == link->mtu_max)
			return;
		link->base.port->event[ZRNDV_VERBS_EV_MTU_CUT]++;
		zrndv_warn("the path to a peer drops datagrams of %u bytes, so UD sends it %u",
			   2 * link->mtu, link->mtu);
		return;
	}
	if (link->probe_rounds % ROUNDS_MAX == 0) {
		if (link->mtu == ZRNDV_UD_MTU_MIN) {
			zrndv_verbs_fail(&link->base, -FI_EMSGSIZE,
					 "the path drops datagrams of the smallest MTU");
			return;
		}
		link->mtu /= 2;
	}
	zrndv_ud_probe(link);
}
