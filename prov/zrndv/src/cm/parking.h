/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Parking lets a worker have more peers than descriptors. It closes a connection's socket and keeps
 * all else: the peer stays CONNECTED, its links stay open, and the protocols hear nothing.
 * Whichever side next needs a socket resumes the connection, by dialling the other's listener.
 *
 * Neither step waits for the other side, which may be computing. A local link keeps its frames in
 * shared memory, and needs a socket only to wake its peer. A TCP link sends again whatever the
 * closed socket did not take (nic/resume.h). That costs a copy, so the handshake makes a connection
 * "parkable" only if one side has many sockets already. Any other is "firm".
 *
 * With no socket, the kernel cannot tell us of a peer's death. So a parked peer is "checked" now
 * and then, by resuming the connection: soon if the program waits for that peer, and otherwise
 * rarely.
 *
 * This file has the state and its lists. cm/resume.c opens sockets, and cm/park.c closes them and
 * runs the timers.
 */
#ifndef ZRNDV_CM_PARKING_H
#define ZRNDV_CM_PARKING_H

#include "cm/sock.h"
#include "nic/resume.h"

/* The least time from parking a peer to checking it. */
#define ZRNDV_CHECK_GAP_MIN (500 * ZRNDV_MS)

struct zrndv_peer;

/* A list of peers of which each turn visits only a few, taking them from its head to its tail. */
struct zrndv_rota {
	TAILQ_HEAD(, zrndv_peer) peers;
	size_t count;
};

/* A peer's part of the state. It is all zero when a connection begins. */
struct zrndv_parking {
	uint8_t flags;	   /* those of our handshake message */
	bool wanted;	   /* resume even if the link has nothing to write */
	bool said_goodbye; /* a closing worker has begun to */
	bool stalled; /* frames wait for a socket; the `ready` callback says when they have one */
	bool only_goodbye;	 /* a closing worker has nothing else to send */
	bool due;		 /* it is in zrndv_parking_state.due */
	int gone;		 /* why a resume has failed for good; or 0 */
	struct zrndv_rota *rota; /* `open` or `parked` */

	/* The last zrndv_resumption.number that we have sent, and the last that we have read. */
	uint64_t written, read;
	uint64_t traffic, traffic_at; /* a count that grows with use, and when it was seen to */
	uint64_t filed_at;	      /* when it joined `rota` */
	uint64_t check_at,
		check_gap; /* its next check comes no sooner; and the back-off for that */
	uint64_t review_at;
	/* While dials fail: when to try again, and for how long its host has been silent. */
	uint64_t retry_at, silent_for;
	unsigned int tries;
	TAILQ_ENTRY(zrndv_peer) entry, due_entry;
};

/* A worker's part. */
struct zrndv_parking_state {
	struct zrndv_rota open, parked; /* the parkable peers that have a socket, and the rest */
	struct zrndv_rota due;		/* those with a step to take at their `review_at` */
	size_t closing;			/* sockets that are `marked` */
	size_t passed_over;		/* open peers visited in vain; see cm/park.c */
	bool fruitful;			/* one has been parked since the rounds began */
	uint64_t
		goodbyes_end; /* when a closing worker ceases to resume peers only to say goodbye */
	uint64_t sweep_at, rounds_end, check_at;
	/* A bit for the hash of each host that has lost a peer; it holds for so many more visits.
	 */
	uint64_t suspects;
	size_t suspect_visits;
};

static inline const struct zrndv_resume_ops *zrndv_ops_for_resume(void)
{
	return zrndv_ops_for_tcp()->resume;
}

void zrndv_parking_open(struct zrndv_cm *cm);

/* The flags for our handshake message on `sock`, whose new link this prepares for parking. */
uint8_t zrndv_parking_offer(struct zrndv_peer *peer, const struct zrndv_sock *sock,
			    struct zrndv_link *link);
/* The peer's handshake message has come, with these flags: sets peer->parkable. */
void zrndv_parking_settle(struct zrndv_peer *peer, uint8_t flags);
/* The connection is ending, or falling back. */
void zrndv_parking_end(struct zrndv_peer *peer);

bool zrndv_parking_is_local(const struct zrndv_peer *peer);
/* Has cm/park.c look at a parkable peer no later than `when`; 0 means in the next turn. */
void zrndv_parking_review_by(struct zrndv_peer *peer, uint64_t when);
/* Takes the first peer from the list of those that are due. */
struct zrndv_peer *zrndv_parking_next_due(struct zrndv_cm *cm);
/* Moves the peer to the tail of `open` or of `parked`, whichever is right for it now. */
void zrndv_parking_file(struct zrndv_peer *peer);
/* Closes one of the peer's sockets, which its link ceases to use. */
void zrndv_parking_close_socket(struct zrndv_peer *peer, struct zrndv_sock *sock);
/* The peer has closed a socket, and has `parked` parked peers itself. */
void zrndv_parking_note_load(struct zrndv_peer *peer, uint32_t parked);

#endif
