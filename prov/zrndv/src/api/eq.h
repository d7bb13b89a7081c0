/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Event queues (EQs). zrndv's control calls all finish before they return, so it reports no events.
 * An EQ holds only what the program itself puts there with fi_eq_write.
 */
#ifndef ZRNDV_API_EQ_H
#define ZRNDV_API_EQ_H

#include <pthread.h>
#include <stdatomic.h>

#include <rdma/fi_eq.h>

#include "base/base.h"

struct zrndv_eq {
	struct fid_eq fid;
	struct zrndv_fabric *fabric;
	atomic_size_t users;	      /* the objects that it is bound to */
	unsigned int fork_generation; /* tells if a forked child has inherited it; see fork.h */
	enum fi_wait_obj wait_obj;

	pthread_mutex_t lock; /* for `events`, and the count in `fd` */
	STAILQ_HEAD(, zrndv_eq_event) events;
	int fd; /* an eventfd, readable while there are events */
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

#endif
