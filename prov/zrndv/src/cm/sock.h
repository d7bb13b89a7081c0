/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The connection manager's descriptors: an entry in its epoll set (zrndv_watch), and a socket to
 * another worker with the handshake message that is read from it (zrndv_sock). A "local" socket is
 * a Unix one, to a worker on this host; any other is TCP.
 */
#ifndef ZRNDV_CM_SOCK_H
#define ZRNDV_CM_SOCK_H

#include <sys/un.h>

#include "cm/handshake.h"

/* What a descriptor is for, and so what a turn does when it is ready. */
enum zrndv_role {
	ZRNDV_ROLE_CLOSED,
	ZRNDV_ROLE_LISTENER,
	ZRNDV_ROLE_PENDING,    /* accepted, and its request is awaited */
	ZRNDV_ROLE_DEFERRED,   /* out of the epoll set; see zrndv_pending_defer and cm/fallback.c */
	ZRNDV_ROLE_CONNECTING, /* a TCP connect is in progress */
	ZRNDV_ROLE_REQ_SENT,   /* the reply to our request is awaited */
	ZRNDV_ROLE_OPEN,       /* its handshake is over */
	ZRNDV_ROLE_REDIALLING, /* a TCP connect is in progress for a parked peer */
	ZRNDV_ROLE_RESUME_SENT, /* we write to it, and the peer may begin to */
	ZRNDV_ROLE_NIC,
	ZRNDV_ROLE_TIMER,
	ZRNDV_ROLE_INBOX, /* see cm/siblings.h */
};

struct zrndv_watch {
	int fd;
	enum zrndv_role role;
	bool added; /* it is in the epoll set */
};

struct zrndv_sock {
	struct zrndv_watch watch;
	struct zrndv_peer *peer;       /* NULL while it is pending */
	TAILQ_ENTRY(zrndv_sock) entry; /* in cm->pending or cm->closed */
	uint64_t since;		       /* when it was opened */
	uint64_t retry_at;	       /* when a deferred request is taken up again */

	bool local;
	/* The credentials of the other end of a local socket. `pid` is 0 if it is not visible. */
	bool same_user;
	pid_t pid;
	uid_t uid;
	int probe; /* a second socket while a TCP listener does not answer, or -1; see cm/inet.h */

	size_t have; /* how many bytes of the handshake message have been read */
	struct zrndv_handshake msg;
	/*
	 * The descriptors that came with `msg`, or -1. The last is -EMFILE if the kernel dropped
	 * any because this process had no room.
	 */
	int fds[ZRNDV_LOCAL_FDS];
	int lent[ZRNDV_LOCAL_FDS]; /* those that our own message has lent, or -1; see cm/loan.h */

	bool firm; /* it counts in zrndv_room.firm */
	/* The rest is for a parkable connection; see cm/parking.h. */
	bool first;	    /* the handshake made it */
	bool reads, writes; /* the TCP link does so */
	bool marked, shut;  /* the steps that we have taken to close it; see cm/park.c */
	bool peer_marked;
	unsigned int tries; /* how often its CONN_RESUME has had to wait */
};

TAILQ_HEAD(zrndv_socks, zrndv_sock);

/* Adds the descriptor to the epoll set, or changes its role and its events. */
int zrndv_watch_set(struct zrndv_cm *cm, struct zrndv_watch *watch, enum zrndv_role role,
		    uint32_t events);
void zrndv_watch_remove(struct zrndv_cm *cm, struct zrndv_watch *watch);

/* The abstract Unix address on which the worker of this name listens. Returns its length. */
socklen_t zrndv_local_sockaddr(const struct zrndv_name *name, struct sockaddr_un *addr);
/* A new non-blocking socket of the type that we use in this family, or a negative error. */
int zrndv_socket(int family);
/* Sets the options of a connection's TCP socket. `timeout` is FI_ZRNDV_PEER_TIMEOUT. */
void zrndv_tune_tcp(int fd, uint64_t timeout);
/* Takes the socket's pending error: a negative code, or 0. */
int zrndv_socket_error(int fd);

/* Takes over a connected or connecting socket. Without memory, closes it and returns NULL. */
struct zrndv_sock *zrndv_sock_open(struct zrndv_cm *cm, int fd, bool local);
/* The socket will never be parked, so no connect is to wait for it to close; see cm/room.h. */
void zrndv_sock_make_firm(struct zrndv_cm *cm, struct zrndv_sock *sock);
/* From now on a turn watches the socket only for its end and, if it is local, for single bytes. */
int zrndv_sock_end_handshake(struct zrndv_cm *cm, struct zrndv_sock *sock);
/* Sends a handshake message, or a note on a local socket. `fds` may be NULL. */
int zrndv_sock_send(const struct zrndv_sock *sock, const void *bytes, size_t len,
		    const int fds[ZRNDV_LOCAL_FDS]);
/* One recvmsg, or a negative error. With `takes_fds`, any descriptors go to sock->fds. */
ssize_t zrndv_sock_receive(struct zrndv_sock *sock, struct iovec *iov, size_t count,
			   bool takes_fds);

static inline bool zrndv_sock_has_loan(const struct zrndv_sock *sock)
{
	return sock->lent[0] >= 0;
}

/* Closes the descriptors that we have lent, as must be done before the link closes. Takes NULL. */
void zrndv_sock_end_loan(struct zrndv_sock *sock);
/* Closes the descriptors that came with the handshake message. */
void zrndv_sock_close_passed(struct zrndv_sock *sock);
/*
 * Closes *sock, if any, and clears the pointer. The memory lasts until the turn ends, since an
 * epoll event may still point at it.
 */
void zrndv_sock_close(struct zrndv_cm *cm, struct zrndv_sock **sock);

/* Whether the other host has acknowledged all that we wrote to a TCP socket. */
bool zrndv_sock_acknowledged(const struct zrndv_sock *sock);
/* Gives the address and port that a TCP peer's packets come from. False for a local socket. */
bool zrndv_sock_remote(const struct zrndv_sock *sock, struct zrndv_name *name);

/* Whether the other end has closed. False for NULL. */
bool zrndv_sock_hung_up(const struct zrndv_sock *sock);
/*
 * Whether we have bytes to send, and the other host has acknowledged nothing for `timeout` although
 * our kernel has retried. False for NULL.
 */
bool zrndv_sock_silent(const struct zrndv_sock *sock, uint64_t timeout);

#endif
