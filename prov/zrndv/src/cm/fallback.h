/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Moving a local peer to TCP when shared memory fails during the handshake.
 *
 * A local sender writes to its ring at once, so sends may have completed by then. The peer
 * therefore keeps its operations and their numbers, sets the shared-memory link aside, and goes
 * through a second handshake over TCP. Each ring is then dealt with in one of two ways:
 *
 *	its reader mapped it	the reader drains it before it takes the first frame from TCP
 *	it never did		the writer sends all of its frames again, ahead of any new one
 *
 * If the writer goes before the second handshake, the reader copies its frames out with pread.
 *
 * If the listener refused the local hello, it knows nothing of us, and the TCP hello is an
 * ordinary one. Otherwise the side that could not map dials, and names the stream to continue.
 */
#ifndef ZRNDV_CM_FALLBACK_H
#define ZRNDV_CM_FALLBACK_H

#include "cm/peer.h"

struct zrndv_fallback {
	/* Kept until the connection ends, since transfers may have buffers prepared on it. */
	struct zrndv_link *link;
	struct zrndv_channel *dialled, *accepted;
	uint64_t continues; /* the number of the peer's stream; 0 if it refused us */
	bool resent;
};

/* Whether this process can make shared memory at all. */
bool zrndv_fallback_shm_possible(const struct zrndv_cm *cm);

/* Sets the shared-memory link aside, and leaves the peer dialling. The caller may then dial. */
int zrndv_fallback_begin(struct zrndv_peer *peer, uint64_t continues);
/* The peer whose local connection this hello continues, or NULL. */
struct zrndv_peer *zrndv_fallback_find(struct zrndv_cm *cm, const struct zrndv_greeting *hello);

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

/* Queues the frames of a ring that was never mapped on the TCP link. */
int zrndv_fallback_resend(struct zrndv_peer *peer);
/* Delivers what is left in the peer's ring. -FI_EAGAIN if that must be tried again. */
int zrndv_fallback_drain(struct zrndv_peer *peer);
void zrndv_fallback_close(struct zrndv_peer *peer);

#endif
