/* SPDX-License-Identifier: BSD-2-Clause */
/* A socket to another endpoint, local or TCP, and the greeting that is read from it. */
#ifndef ZRNDV_CM_CHANNEL_H
#define ZRNDV_CM_CHANNEL_H

#include <sys/un.h>

#include "cm/greeting.h"

/* What the engine does when a descriptor in its epoll set is ready. */
enum zrndv_role {
	ZRNDV_ROLE_CLOSED,
	ZRNDV_ROLE_LISTENER,
	ZRNDV_ROLE_STRANGER,   /* accepted, and its hello is awaited */
	ZRNDV_ROLE_PARKED,     /* its hello waits for an older connection to end, or for room */
	ZRNDV_ROLE_CONNECTING, /* dialled */
	ZRNDV_ROLE_GREETED,    /* the answer to our hello is awaited */
	ZRNDV_ROLE_OPEN,
	ZRNDV_ROLE_NIC,
	ZRNDV_ROLE_TIMER,
};

struct zrndv_watch {
	int fd;
	enum zrndv_role role;
	bool added;
};

struct zrndv_channel {
	struct zrndv_watch watch;
	struct zrndv_peer *peer;
	TAILQ_ENTRY(zrndv_channel) entry;
	uint64_t since; /* when it was opened; if it is parked, when to try it again */

	bool local, same_user;
	pid_t pid; /* of a local peer, as we see it; or 0 */
	uid_t uid;
	int probe; /* while a TCP listener does not answer; see cm/reach.h */

	size_t have;
	struct zrndv_greeting greeting;
	int fds[ZRNDV_SHM_FDS];
};

TAILQ_HEAD(zrndv_channels, zrndv_channel);

int zrndv_watch_set(struct zrndv_cm *cm, struct zrndv_watch *watch, enum zrndv_role role,
		    uint32_t events);
void zrndv_watch_remove(struct zrndv_cm *cm, struct zrndv_watch *watch);

/* The abstract socket on which local peers meet the endpoint of this name. */
socklen_t zrndv_local_address(const struct zrndv_name *name, struct sockaddr_un *addr);
int zrndv_socket(int family);
/* Takes the socket's pending error: a negative code, or 0. */
int zrndv_socket_error(int fd);

/* Takes over a connected or connecting socket, and closes it on failure. */
struct zrndv_channel *zrndv_channel_open(struct zrndv_cm *cm, int fd, bool local);
/* The handshake is over: from now on the engine watches only for wake-ups and for the end. */
int zrndv_channel_settle(struct zrndv_cm *cm, struct zrndv_channel *channel);
/* Closes the descriptors that came with the greeting. */
void zrndv_channel_close_passed(struct zrndv_channel *channel);
/* The memory lasts until the turn ends, since an event may still point at it. */
void zrndv_channel_close(struct zrndv_cm *cm, struct zrndv_channel **channel);

/* Whether the other host has acknowledged all that we wrote to a TCP socket. */
bool zrndv_channel_acknowledged(const struct zrndv_channel *channel);
/* The address and port that a TCP peer's packets come from. False for a local channel. */
bool zrndv_channel_remote(const struct zrndv_channel *channel, struct zrndv_name *name);

/* These take NULL too. */
bool zrndv_channel_hung_up(const struct zrndv_channel *channel);
/* We have bytes to send, and the other host has acknowledged nothing for `timeout`, though the
 * kernel has asked again. */
bool zrndv_channel_silent(const struct zrndv_channel *channel, uint64_t timeout);

#endif
