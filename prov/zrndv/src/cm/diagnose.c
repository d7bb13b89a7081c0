/* SPDX-License-Identifier: BSD-2-Clause */
/* The texts for each cause of an unreachable peer, and the choice among them. */
#include "cm/diagnose.h"

#include <stdatomic.h>

#include "base/log.h"
#include "cm/cm.h"
#include "cm/route.h"

/* Each reject reason is a cause of its own, numbered from REFUSED. */
enum cause {
	OUR_OWN_HOST,
	NO_LISTENER,
	NO_NETWORK,
	LOOPBACK,
	NO_ROUTE,
	NO_ANSWER,
	SILENCE,
	BACKLOG,
	REFUSED
};

_Static_assert(REFUSED + ZRNDV_REJECT_REASONS <= 32, "alert_once has a bit for each cause");

#define CHOOSE_IFACE "set FI_ZRNDV_IFACE on all hosts to a network that they share"
#define FIREWALL "let TCP through any firewall between them"

static const struct {
	const char *cause, *cure;
} texts[REFUSED] = {
	[NO_LISTENER] = { "nothing listens there",
			  "Check that the peer is running and that this is its address, or raise "
			  "FI_ZRNDV_CONNECT_TIMEOUT if it starts late" },
	[NO_NETWORK] = { "it offers us no shared memory, and FI_ZRNDV_TRANSPORTS allows no network",
			 "Check that the peer is running, or add tcp to FI_ZRNDV_TRANSPORTS" },
	[LOOPBACK] = { "nothing on this host listens there, and a loopback address reaches no "
		       "other",
		       "Check that the peer is running. If it is on another host, it found no "
		       "usable interface (link-local IPv6 is none): " CHOOSE_IFACE },
	[NO_ROUTE] = { "there is no route to its host, or a firewall rejects us",
		       "Check that the host is up, " CHOOSE_IFACE ", and " FIREWALL },
	[NO_ANSWER] = { "its host did not answer within FI_ZRNDV_CONNECT_TIMEOUT",
			"Check that the host is up, " CHOOSE_IFACE ", and " FIREWALL },
	[SILENCE] = { "we were connected, and its host has stopped answering",
		      "Check the host and the network, or raise FI_ZRNDV_PEER_TIMEOUT to outlast "
		      "longer outages" },
	[BACKLOG] = { "its host answers but its port does not, so we keep trying",
		      "If the peer is computing, its listen backlog is full, and all is well (see "
		      "net.core.somaxconn); otherwise " FIREWALL },
};

static void alert_once(const struct zrndv_peer *peer, unsigned int number, const char *cause,
		       const char *cure)
{
	static atomic_uint told;
	char here[ZRNDV_NAME_TEXT_MAX], there[ZRNDV_NAME_TEXT_MAX];

	if (atomic_fetch_or(&told, 1U << number) & 1U << number)
		return;
	zrndv_alert("cannot reach %s from %s: %s%s. %s", zrndv_name_text(&peer->named.name, there),
		    zrndv_name_text(&peer->cm->name, here),
		    number >= REFUSED ? "it refused us: " : "", cause, cure);
}

static void tell(const struct zrndv_peer *peer, enum cause cause)
{
	alert_once(peer, cause, texts[cause].cause, texts[cause].cure);
}

void zrndv_diagnose_unreachable(const struct zrndv_peer *peer, int err)
{
	const char *objection = zrndv_route_loops_back(&peer->named.name);

	if (objection)
		alert_once(peer, OUR_OWN_HOST, objection, "See zrndv_troubleshooting(7)");
	else if (!zrndv_cm_allows_network(peer->cm))
		tell(peer, NO_NETWORK);
	else if (err == -FI_ECONNREFUSED || err == -FI_ECONNRESET)
		tell(peer, zrndv_ip_is_loopback(&peer->named.name.ip) ? LOOPBACK : NO_LISTENER);
	else
		tell(peer, !err || err == -FI_ETIMEDOUT ? NO_ANSWER : NO_ROUTE);
}

void zrndv_diagnose_silence(const struct zrndv_peer *peer)
{
	tell(peer, SILENCE);
}

void zrndv_diagnose_backlog(const struct zrndv_peer *peer)
{
	tell(peer, BACKLOG);
}

void zrndv_diagnose_rejection(const struct zrndv_peer *peer, unsigned int reason)
{
	const struct zrndv_reject_meaning *meaning = zrndv_reject_meaning(reason);

	alert_once(peer, REFUSED + (reason < ZRNDV_REJECT_REASONS ? reason : 0), meaning->why,
		   meaning->cure);
}
