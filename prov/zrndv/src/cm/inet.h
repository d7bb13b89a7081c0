/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Starting TCP connections to a peer: the choice of addresses, and the probe that tells a busy
 * listener from a host that is down.
 *
 * When a listener's backlog is full, its kernel drops our SYN silently, just as if the host were
 * down. But that kernel still answers a SYN to a closed port with a reset, however long the program
 * computes. So a probe is a connect to the host's discard port, 9, on which nothing is ever sent.
 */
#ifndef ZRNDV_CM_INET_H
#define ZRNDV_CM_INET_H

#include "cm/peer.h"

/* Starts a connect to the peer's listener. Returns the socket, or a negative error. */
int zrndv_inet_connect(const struct zrndv_peer *peer);
/* The same for a probe. */
int zrndv_inet_probe(const struct zrndv_peer *peer);
/* 0 if the host has answered the probe, -FI_EAGAIN if it has not yet, or another error. */
int zrndv_inet_probe_result(int probe);

/* Whether the kernel, left to choose, would use another source address than the worker's. */
bool zrndv_inet_has_other_source(const struct zrndv_peer *peer);

/*
 * A name may have several addresses, and the calls above use the one that peer->address says. This
 * goes on to the next, and round. True if that has not been tried since the connect began.
 */
bool zrndv_inet_next_address(struct zrndv_peer *peer);
/*
 * The peer's host has not answered: goes on to another source address, or to its next address.
 * The caller has just set connect.probe_at.
 * False if there is no other path to try.
 */
bool zrndv_inet_change_path(struct zrndv_peer *peer);
/*
 * Passes over the addresses of a peer on another host that lead back to this one. If all do,
 * returns what zrndv_route_loops_back says of one; otherwise NULL.
 */
const char *zrndv_inet_skip_own_addresses(struct zrndv_peer *peer);
/* The peer has been connected by TCP: keeps to its address on that socket, and sets the class. */
void zrndv_inet_connected(struct zrndv_peer *peer);

/* Starts a connect from `source`, or with NULL from the address that the kernel chooses. */
int zrndv_inet_dial(const struct zrndv_cm *cm, const struct zrndv_name *to,
		    const struct in6_addr *source);
/* Gives a TCP socket's packets the worker's traffic class, if it has one. */
void zrndv_inet_set_class(const struct zrndv_cm *cm, int fd);

#endif
