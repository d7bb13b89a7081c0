/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The fuzzers. An input is a script for two real endpoints in this process (rig/script.h),
 * so the traffic is always well formed until a command damages it, and reaches deep states.
 */
#ifndef ZRNDV_TEST_FUZZ_FUZZ_H
#define ZRNDV_TEST_FUZZ_FUZZ_H

#include <sys/socket.h>

#include "rig/script.h"

extern const struct medium frames_medium, handshake_medium, shm_medium, tcp_medium;

/* Changes a byte or a word: `a` and the top of `b` say where, the rest of `b` how. */
void damage(void *bytes, size_t len, struct command command);

/* sockets.c */

/* If set, every send and sendmsg goes through it. */
extern ssize_t (*sockets_on_write)(int sock, const struct msghdr *msg, int flags);
ssize_t __real_sendmsg(int sock, const struct msghdr *msg, int flags);

/* From now on connect reaches the testbed's open nodes, and nothing else. */
void sockets_confine(struct testbed *testbed);
/* The node's connection to the other. */
struct zrndv_peer *sockets_peer(struct testbed *testbed, int node);
/* One of that connection's sockets, or -1. */
int sockets_pick(struct testbed *testbed, int node, bool incoming);
/* Shuts down the socket `a` % 2 of `node`, in the directions `b` % 3. */
void sockets_cut(struct testbed *testbed, struct command command);

#endif
