/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Resuming a parked connection (cm/parking.h). The side that needs a socket dials, writes a
 * CONN_RESUME, and goes on with its stream at once.
 *
 * Over TCP, each direction of a socket is used only after a CONN_RESUME of its own, which says
 * where in the stream it takes up. The listener writes one unless it has dialled a socket for
 * itself. A side that does not poll may find several sockets of one stream waiting, and reads them
 * in order.
 *
 * If the address of the connection stops answering, the peer's other addresses are tried. One of
 * those may be a third host's, on our network. So a refusal there says nothing of the peer, and the
 * stream goes there only once the address is "proven": the peer has answered a CONN_PARK at it.
 */
#ifndef ZRNDV_CM_RESUME_H
#define ZRNDV_CM_RESUME_H

#include "cm/cm.h"

/* Dials if the peer needs a socket, and times a dial that is under way. Returns when it is due. */
uint64_t zrndv_resume_review(struct zrndv_peer *peer, uint64_t now);
/* Epoll events on peer->outgoing, in the roles REDIALLING and RESUME_SENT. */
void zrndv_resume_on_writable(struct zrndv_peer *peer);
void zrndv_resume_read_reply(struct zrndv_peer *peer);
/* Takes a pending socket that began with a CONN_RESUME or a CONN_PARK, which has been checked. */
void zrndv_resume_respond(struct zrndv_cm *cm, struct zrndv_sock *sock);

/* Writes the CONN_PARK that takes the place of a CONN_RESUME on a socket that we have not used. */
int zrndv_resume_send_park(struct zrndv_peer *peer, struct zrndv_sock *sock);
/* The local NIC's control function: it must wake the link's peer, and has no socket for that. */
int zrndv_resume_knock(struct zrndv_link *link, const void *bytes, size_t len);
/*
 * The `finish` of a parkable peer's bootstrap link. It resumes the connection, so that the peer
 * does not take the close for a death; but spends only half of FI_ZRNDV_LINGER on that.
 */
bool zrndv_resume_finish(struct zrndv_peer *peer);
/* For a failed peer whose link has been drained: goes on to a later socket, if one has come. */
bool zrndv_resume_next_socket(struct zrndv_peer *peer);

#endif
