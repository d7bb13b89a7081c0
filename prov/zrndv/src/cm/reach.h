/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The TCP sockets with which we dial: where they leave from, and the probe that tells a busy
 * listener from a silent host.
 *
 * The kernel drops a SYN without a word when a listener's backlog is full. It still answers a SYN
 * to a closed port with a reset, however long the program computes. So a probe is a connect to the
 * host's discard port, on which nothing is ever sent.
 */
#ifndef ZRNDV_CM_REACH_H
#define ZRNDV_CM_REACH_H

#include "cm/peer.h"

/* Starts a connect to the peer's listener. Returns the socket, or an error. */
int zrndv_reach_listener(const struct zrndv_peer *peer);
/* The same for a probe. */
int zrndv_reach_probe(const struct zrndv_peer *peer);
/* 0 if the host has answered the probe, -FI_EAGAIN if it has not yet, or another error. */
int zrndv_reach_probe_result(int probe);

/* Whether the kernel would leave from another address than the endpoint's, if we let it choose. */
bool zrndv_reach_has_other_source(const struct zrndv_peer *peer);

#endif
