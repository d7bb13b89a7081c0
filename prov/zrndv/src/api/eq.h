/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Event queues (EQs). An EQ holds the events of passive and connected endpoints, and what the
 * program puts there with fi_eq_write. Reading it drives those endpoints' progress
 * (api/eq_source.h).
 */
#ifndef ZRNDV_API_EQ_H
#define ZRNDV_API_EQ_H

#include <pthread.h>
#include <stdatomic.h>

#include <rdma/fi_eq.h>

#include "api/eq_source.h"
#include "cm/introduction.h"

struct zrndv_eq_event {
	TAILQ_ENTRY(zrndv_eq_event) entry;
	uint32_t type;
	int err;	      /* a negative code makes it an error entry */
	struct fid *fid;      /* NULL if the program wrote it */
	struct fi_info *info; /* of an FI_CONNREQ; the event's own until it has been read */
	size_t len;
	char bytes[]; /* what the program wrote, or else the private data */
};

struct zrndv_eq {
	struct fid_eq fid;
	struct zrndv_fabric *fabric;
	atomic_size_t users;	      /* the objects that it is bound to */
	unsigned int fork_generation; /* tells if a forked child has inherited it; see fork.h */
	enum fi_wait_obj wait_obj;

	pthread_mutex_t
		lock; /* for `events`, and the count in `event_fd`; it is taken last of all */
	TAILQ_HEAD(, zrndv_eq_event) events;
	char err_data[ZRNDV_PRIVATE_DATA_MAX]; /* lent to a program that has no buffer for it */
	int event_fd;			       /* readable while there are events */
	int epoll; /* the wait object: over `event_fd` and the sources */
	struct zrndv_eq_sources sources;
};

int zrndv_eq_open(struct fid_fabric *fabric, struct fi_eq_attr *attr, struct fid_eq **fid,
		  void *context);
int zrndv_eq_trywait(struct fid *fid);

/*
 * Stores the EQ `fid` in *slot, and keeps it from being closed until zrndv_eq_unbind. Fails if
 * `fid` is no EQ or *slot has one already. `call` names the libfabric call, for the log.
 */
int zrndv_eq_bind(struct zrndv_eq **slot, struct fid *fid, const char *call);
/* `eq` may be NULL. */
void zrndv_eq_unbind(struct zrndv_eq *eq);

/* A zeroed event with room for `len` bytes, or NULL. */
struct zrndv_eq_event *zrndv_eq_event_new(size_t len);
/* Takes the event over. Any lock may be held. */
void zrndv_eq_post(struct zrndv_eq *eq, struct zrndv_eq_event *event);
/* Drops the unread events of an object that is closing. */
void zrndv_eq_forget(struct zrndv_eq *eq, const struct fid *fid);

#endif
