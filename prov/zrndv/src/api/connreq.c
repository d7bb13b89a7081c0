/* SPDX-License-Identifier: BSD-2-Clause */
/* The record of handles, and the small parts of calls that passive and connected endpoints share.
 */
#include "api/connreq.h"

#include "base/fd.h"
#include "base/log.h"

/* zrndv_fd_lock guards these and every handle, as it does the record of api/handles.c. */
static struct zrndv_handle *handles; /* by `fid` */
static uint64_t last_serial;

static struct zrndv_handle *find(const struct fid *fid)
{
	struct zrndv_handle *handle;

	HASH_FIND_PTR(handles, &fid, handle);
	return handle && handle->fork_generation == zrndv_fork_generation() ? handle : NULL;
}

static void remove_handle(struct zrndv_handle *handle)
{
	assert(handles);
	HASH_DELETE(hh, handles, handle);
}

static struct zrndv_connreq *request_of(struct zrndv_handle *handle)
{
	return zrndv_container(handle, struct zrndv_connreq, handle);
}

bool zrndv_handle_add(struct zrndv_handle *handle, const struct fid *fid,
		      struct zrndv_handle *listener)
{
	bool added;

	handle->fid = fid;
	handle->listener = listener;
	handle->fork_generation = zrndv_fork_generation();
	zrndv_fd_lock();
	handle->serial = ++last_serial;
	HASH_ADD_PTR(handles, fid, handle);
	added = zrndv_hash_added(handle);
	if (added && listener)
		listener->unanswered++;
	zrndv_fd_unlock();
	return added;
}

void zrndv_handle_rename(struct zrndv_handle *listener, const struct zrndv_name *name)
{
	zrndv_fd_lock();
	listener->name = *name;
	zrndv_fd_unlock();
}

size_t zrndv_handle_unanswered(const struct zrndv_handle *listener)
{
	size_t count;

	zrndv_fd_lock();
	count = listener->unanswered;
	zrndv_fd_unlock();
	return count;
}

void zrndv_handle_close(struct zrndv_handle *listener)
{
	TAILQ_HEAD(, zrndv_connreq) orphans = TAILQ_HEAD_INITIALIZER(orphans);
	struct zrndv_handle *handle, *next;
	struct zrndv_connreq *request;

	zrndv_fd_lock();
	HASH_ITER(hh, handles, handle, next) {
		if (handle->listener != listener)
			continue;
		handle->listener = NULL;
		if (!handle->claimed)
			TAILQ_INSERT_TAIL(&orphans, request_of(handle), entry);
	}
	TAILQ_FOREACH(request, &orphans, entry)
		remove_handle(&request->handle);
	if (zrndv_hash_added(listener))
		remove_handle(listener);
	zrndv_fd_unlock();
	ZRNDV_FOREACH_SAFE(request, &orphans, entry)
		zrndv_connreq_reject(request, ZRNDV_REJECT_NONE, NULL, 0);
}

struct zrndv_handle_claim zrndv_handle_look_up(const struct fid *fid)
{
	struct zrndv_handle_claim claim = { 0 };
	struct zrndv_handle *handle;

	zrndv_fd_lock();
	handle = find(fid);
	if (handle)
		claim = (struct zrndv_handle_claim){ fid, handle->serial,
						     fid->fclass == FI_CLASS_CONNREQ,
						     handle->name };
	zrndv_fd_unlock();
	return claim;
}

void zrndv_handle_claim(const struct zrndv_handle_claim *claim)
{
	struct zrndv_handle *handle;

	zrndv_fd_lock();
	handle = find(claim->fid);
	if (handle && handle->serial == claim->serial)
		handle->claimed = true;
	zrndv_fd_unlock();
}

struct zrndv_connreq *zrndv_connreq_take(const struct fid *fid, uint64_t serial)
{
	struct zrndv_handle *handle;

	zrndv_fd_lock();
	handle = find(fid);
	if (handle && (fid->fclass != FI_CLASS_CONNREQ || (serial && serial != handle->serial)))
		handle = NULL;
	if (handle)
		remove_handle(handle);
	if (handle && handle->listener)
		handle->listener->unanswered--;
	zrndv_fd_unlock();
	return handle ? request_of(handle) : NULL;
}

void zrndv_connreq_reject(struct zrndv_connreq *request, enum zrndv_reject_reason reason,
			  const void *data, size_t len)
{
	if (!request)
		return;
	if (reason)
		zrndv_warn("refused a connection: %s", zrndv_reject_meaning(reason)->why);
	zrndv_introduction_reject(&request->introducer, reason, data, len);
	free(request);
}

/* fi_cm(3) would have it cut short, but a program is better served by an error. */
int zrndv_check_private_data(const char *call, const void *data, size_t len)
{
	if (len > ZRNDV_PRIVATE_DATA_MAX || (len && !data))
		return zrndv_refuse(-FI_EINVAL,
				    "%s: the private data is missing, or has more than %d bytes",
				    call, ZRNDV_PRIVATE_DATA_MAX);
	return 0;
}

int zrndv_give_private_data_size(void *value, size_t *len)
{
	size_t room = *len;

	*len = sizeof(size_t);
	if (room < sizeof(size_t))
		return zrndv_refuse(-FI_ETOOSMALL, "fi_getopt: the value is a size_t");
	memcpy(value, &(size_t){ ZRNDV_PRIVATE_DATA_MAX }, sizeof(size_t));
	return 0;
}

int zrndv_give_name(uint32_t format, const struct zrndv_name *name, void *addr, size_t *len)
{
	size_t room = addr ? *len : 0;

	*len = zrndv_name_write(format, name, addr, room);
	return room >= *len ? 0 : -FI_ETOOSMALL;
}
