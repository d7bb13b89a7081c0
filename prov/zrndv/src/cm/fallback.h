/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The fallback: moving a local peer to TCP when its shared memory cannot be made or mapped during
 * the handshake.
 *
 * A local sender writes to its ring right after its request, so sends may have completed by then.
 * The connection therefore does not fail. It keeps its operations, their numbers and its local
 * link, and goes through a second handshake over TCP. What happens to the frames in each ring
 * depends on whether its reader mapped it:
 *
 *	it did        the reader drains the ring before it takes the first frame from TCP
 *	it never did  the writer sends all of those frames again, ahead of any new one
 *
 * If the writer exits before the second handshake, the reader salvages the frames through the
 * ring's descriptors.
 *
 * If the listener rejected the local request, it has kept nothing, and the TCP request is an
 * ordinary one. Otherwise the side that could not map connects, and its request names the stream to
 * continue.
 */
#ifndef ZRNDV_CM_FALLBACK_H
#define ZRNDV_CM_FALLBACK_H

#include "cm/peer.h"

struct zrndv_fallback {
	/*
	 * The local link. It stays until the connection ends, since transfers may have memhs on it.
	 */
	struct zrndv_link *link;
	struct zrndv_sock *outgoing, *incoming; /* the local sockets */
	uint64_t continues; /* the number of the peer's stream; 0 if it rejected us */
	bool resent;	    /* zrndv_fallback_resend has run */
};

/*
 * Moves the local link and sockets into peer->fallback, and leaves the peer CONNECTING. The caller
 * then connects by TCP, or replies to the TCP request that it has.
 */
int zrndv_fallback_begin(struct zrndv_peer *peer, uint64_t continues);
/* The peer whose local connection this request continues, or NULL. */
struct zrndv_peer *zrndv_fallback_find(struct zrndv_cm *cm, const struct zrndv_handshake *req);

/* The number of the peer's stream that the TCP connection continues, or 0. */
static inline uint64_t zrndv_fallback_continues(const struct zrndv_peer *peer)
{
	return peer->fallback ? peer->fallback->continues : 0;
}

/* Whether frames may still be waiting in our ring. */
static inline bool zrndv_fallback_pending(const struct zrndv_peer *peer)
{
	return peer->fallback && !peer->fallback->resent;
}

/* These three do nothing for a peer that has not fallen back. */

/* If the peer never mapped our ring, queues its frames on the TCP link. */
int zrndv_fallback_resend(struct zrndv_peer *peer);
/* Delivers what is left in the peer's ring. -FI_EAGAIN if that must be tried again. */
int zrndv_fallback_drain(struct zrndv_peer *peer);
void zrndv_fallback_close(struct zrndv_peer *peer);

#endif
