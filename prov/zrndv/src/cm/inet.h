/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Starting TCP connections to a peer: the choice of source address, and the probe that tells a busy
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

#endif
