/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What an fi_info's `handle` may name: a connection request, or a passive endpoint. The process
 * keeps a record of both, because programs keep and copy an fi_info long after its handle has gone.
 * So no function here dereferences a handle that it has not found in the record.
 */
#ifndef ZRNDV_API_CONNREQ_H
#define ZRNDV_API_CONNREQ_H

#include <rdma/fabric.h>

#include "base/hash.h"
#include "cm/introduction.h"

struct zrndv_handle {
	const struct fid *fid;
	/* A passive endpoint's name; or that with the address at which a request arrived. */
	struct zrndv_name name;
	uint64_t serial; /* tells it from an earlier object at the same place in memory */
	unsigned int fork_generation;
	struct zrndv_handle *listener; /* of a request; NULL once that has closed */
	size_t unanswered;	       /* of a passive endpoint: its requests in the record */
	bool claimed;		       /* an endpoint has been opened for the request */
	UT_hash_handle hh;
};

struct zrndv_connreq {
	struct fid fid;
	struct zrndv_handle handle;
	struct zrndv_introducer introducer;
	struct zrndv_name client; /* the address that it came from, and the port that it states */
	uint64_t since;		  /* when its socket was accepted */
	TAILQ_ENTRY(zrndv_connreq) entry; /* in its passive endpoint's list, until it is whole */
};

/* What fi_endpoint learns of a handle. */
struct zrndv_handle_claim {
	const struct fid *fid; /* NULL if the handle is not in the record */
	uint64_t serial;
	bool is_request;
	struct zrndv_name name;
};

/* `listener` is NULL for a passive endpoint. False if there is no memory. */
bool zrndv_handle_add(struct zrndv_handle *handle, const struct fid *fid,
		      struct zrndv_handle *listener);
void zrndv_handle_rename(struct zrndv_handle *listener, const struct zrndv_name *name);
size_t zrndv_handle_unanswered(const struct zrndv_handle *listener);
/* Removes a passive endpoint, and rejects those of its requests that no endpoint has claimed. */
void zrndv_handle_close(struct zrndv_handle *listener);

struct zrndv_handle_claim zrndv_handle_look_up(const struct fid *fid);
/* An endpoint has been opened for the handle. If that is a request, the endpoint will answer it. */
void zrndv_handle_claim(const struct zrndv_handle_claim *claim);
/* Takes a request out of the record, for the caller to answer; or NULL. A `serial` of 0 means any.
 */
struct zrndv_connreq *zrndv_connreq_take(const struct fid *fid, uint64_t serial);
/* Answers a request that is not in the record, and frees it. It may be NULL. */
void zrndv_connreq_reject(struct zrndv_connreq *request, enum zrndv_reject_reason reason,
			  const void *data, size_t len);

/* The check of fi_connect's, fi_accept's and fi_reject's private data. */
int zrndv_check_private_data(const char *call, const void *data, size_t len);
/* fi_getopt's FI_OPT_CM_DATA_SIZE. */
int zrndv_give_private_data_size(void *value, size_t *len);
/* fi_getname and fi_getpeer. */
int zrndv_give_name(uint32_t format, const struct zrndv_name *name, void *addr, size_t *len);

#endif
