/* SPDX-License-Identifier: BSD-2-Clause */
/* The shared-memory NIC, as the connection manager sees it. */
#ifndef ZRNDV_NIC_SHM_SHM_H
#define ZRNDV_NIC_SHM_SHM_H

#include "nic/shm/scopy.h"
#include "nic/transport.h"

#define zrndv_shm_card zrndv_shm_attr
#define zrndv_shm_take_back zrndv_shm_resend
#define zrndv_shm_nudge zrndv_shm_schedule_poll

enum { ZRNDV_SHM_FDS = 2 };

/* Travels with the descriptors of a ring and of its writer's home. */
struct zrndv_shm_attr {
	struct zrndv_scopy_attr scopy;
	uint64_t sleeps;
};

_Static_assert(sizeof(struct zrndv_shm_attr) == sizeof(struct zrndv_local_address),
	       "the attributes fill the address");

struct zrndv_nic *zrndv_shm_open(const struct zrndv_nic_env *env);

/*
 * Makes a link and our ring on it. `sock` is a socket to the peer that outlives the link,
 * and `pid` the peer's, or 0. The caller sends the card and `fds`, then calls zrndv_shm_sent.
 */
int zrndv_shm_link(struct zrndv_nic *nic, int sock, pid_t pid, struct zrndv_link **link,
		   struct zrndv_shm_attr *attr, int fds[ZRNDV_SHM_FDS]);

/* Closes our copies of the descriptors, whether or not the send succeeded. They may be -1. */
void zrndv_shm_sent(int fds[ZRNDV_SHM_FDS]);

/* Starts reading the peer's ring. The descriptors remain the caller's. */
int zrndv_shm_accept(struct zrndv_link *link, const struct zrndv_shm_attr *attr,
		     const int fds[ZRNDV_SHM_FDS]);

/* The peer wrote to the socket: look at its ring. */
void zrndv_shm_schedule_poll(struct zrndv_link *link);

#endif
