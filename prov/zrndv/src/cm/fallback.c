/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Keeps a local link after its connection has moved to TCP, until the frames in its rings have been
 * resent or delivered.
 */
#include "cm/fallback.h"

#include "base/log.h"
#include "cm/cm.h"

/*
 * Takes a socket from the peer and out of the epoll set. It stays open, so that the other side does
 * not take us for dead.
 */
static struct zrndv_sock *detach(struct zrndv_cm *cm, struct zrndv_sock **from)
{
	struct zrndv_sock *sock = *from;

	*from = NULL;
	if (sock) {
		zrndv_watch_remove(cm, &sock->watch);
		sock->watch.role = ZRNDV_ROLE_DEFERRED;
		zrndv_sock_make_firm(cm, sock);
	}
	return sock;
}

int zrndv_fallback_begin(struct zrndv_peer *peer, uint64_t continues)
{
	struct zrndv_fallback *fallback = calloc(1, sizeof(*fallback));
	struct zrndv_cm *cm = peer->cm;
	char text[ZRNDV_NAME_TEXT_MAX];

	assert(!peer->fallback && peer->bootstrap);
	if (!fallback)
		return -FI_ENOMEM;
	zrndv_parking_end(peer);
	fallback->link = peer->bootstrap;
	fallback->outgoing = detach(cm, &peer->outgoing);
	fallback->incoming = detach(cm, &peer->incoming);
	fallback->continues = continues;
	peer->fallback = fallback;
	peer->tx = NULL;
	zrndv_peer_enter(peer, ZRNDV_PEER_CONNECTING);
	cm->callbacks->ready(peer);
	cm->env.stats->event[ZRNDV_EV_SHM_FALLBACK]++;
	zrndv_warn("%s is reached by TCP, since we cannot share memory with it",
		   zrndv_name_text(&peer->named.name, text));
	return 0;
}

struct zrndv_peer *zrndv_fallback_find(struct zrndv_cm *cm, const struct zrndv_handshake *req)
{
	struct zrndv_peer *peer;

	TAILQ_FOREACH(peer, &cm->peers, entry)
		if (peer->resync.stream.number == req->continues)
			break;
	if (!peer || peer->err || !peer->bootstrap)
		return NULL;
	/* Both sides may have failed to map, and so both be connecting by TCP. */
	if (peer->fallback)
		return peer->fallback->continues && peer->state != ZRNDV_PEER_CONNECTED ? peer :
											  NULL;
	return peer->bootstrap->transport == zrndv_transport_for(ZRNDV_REACH_LOCAL) ? peer : NULL;
}

int zrndv_fallback_resend(struct zrndv_peer *peer)
{
	if (!zrndv_fallback_pending(peer))
		return 0;
	peer->fallback->resent = true;
	return zrndv_ops_for_local()->resend(peer->fallback->link, zrndv_ops_for_tcp()->queue_frame,
					     peer->bootstrap);
}

/* The socket that still has the descriptors of a ring that we could not map, or NULL. */
static struct zrndv_sock *unmapped_sock(const struct zrndv_fallback *fallback)
{
	if (fallback->outgoing && fallback->outgoing->fds[ZRNDV_LOCAL_FDS - 1] >= 0)
		return fallback->outgoing;
	if (fallback->incoming && fallback->incoming->fds[ZRNDV_LOCAL_FDS - 1] >= 0)
		return fallback->incoming;
	return NULL;
}

int zrndv_fallback_drain(struct zrndv_peer *peer)
{
	struct zrndv_link *link = peer->fallback ? peer->fallback->link : NULL;
	struct zrndv_sock *unmapped;

	if (!link)
		return 0;
	unmapped = unmapped_sock(peer->fallback);
	/*
	 * Once connected by TCP, the peer resends those frames. If it has gone before that, we
	 * salvage them.
	 */
	if (unmapped && peer->state == ZRNDV_PEER_CONNECTED)
		zrndv_sock_close_passed(unmapped);
	else if (unmapped && !zrndv_ops_for_local()->salvage(link, unmapped->fds))
		return -FI_EAGAIN;
	return link->ops->drain(link) ? link->err : -FI_EAGAIN;
}

void zrndv_fallback_close(struct zrndv_peer *peer)
{
	struct zrndv_fallback *fallback = peer->fallback;

	if (!fallback)
		return;
	if (peer->bootstrap == fallback->link)
		peer->bootstrap = NULL;
	zrndv_sock_end_loan(fallback->outgoing);
	zrndv_sock_end_loan(fallback->incoming);
	fallback->link->ops->close(fallback->link);
	zrndv_sock_close(peer->cm, &fallback->outgoing);
	zrndv_sock_close(peer->cm, &fallback->incoming);
	free(fallback);
	peer->fallback = NULL;
}
