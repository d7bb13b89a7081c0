/* SPDX-License-Identifier: BSD-2-Clause */
/* Event queues. Our control calls all finish before they return, so only the program writes. */
#ifndef ZRNDV_API_EQ_H
#define ZRNDV_API_EQ_H

#include <pthread.h>
#include <stdatomic.h>

#include <rdma/fi_eq.h>

#include "base/base.h"

struct zrndv_eq {
	struct fid_eq fid;
	struct zrndv_fabric *fabric;
	atomic_size_t users;
	unsigned int fork_generation;
	enum fi_wait_obj kind;

	pthread_mutex_t lock;
	STAILQ_HEAD(, zrndv_eq_event) events;
	int fd; /* readable while there are events */
};

int zrndv_eq_open(struct fid_fabric *fabric, struct fi_eq_attr *attr, struct fid_eq **fid,
		  void *context);
int zrndv_eq_trywait(struct fid *fid);

/* Makes *slot, which must be empty, a user of `fid`, which must be an EQ. */
int zrndv_eq_bind(struct zrndv_eq **slot, struct fid *fid, const char *call);
/* Takes NULL too. */
void zrndv_eq_unbind(struct zrndv_eq *eq);

#endif
