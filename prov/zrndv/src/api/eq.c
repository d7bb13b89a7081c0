/* SPDX-License-Identifier: BSD-2-Clause */
/* The calls of fi_eq(3), on a locked list of the events that the program has written. */
#include "api/eq.h"

#include <sys/eventfd.h>

#include "api/block.h"
#include "api/enosys.h"
#include "api/fabric.h"
#include "api/object.h"
#include "api/text.h"

struct zrndv_eq_event {
	STAILQ_ENTRY(zrndv_eq_event) entry;
	uint32_t type;
	size_t len;
	char bytes[];
};

static struct zrndv_eq *eq_of(struct fid *fid)
{
	return zrndv_container(fid, struct zrndv_eq, fid.fid);
}

/* Whether this process is a forked child of the one that opened the EQ, and so may not use it. */
static bool is_inherited(const struct zrndv_eq *eq)
{
	return eq->fork_generation != zrndv_fork_generation();
}

static void drop_first(struct zrndv_eq *eq)
{
	struct zrndv_eq_event *event = STAILQ_FIRST(&eq->events);
	eventfd_t count;

	assert(event);
	STAILQ_REMOVE_HEAD(&eq->events, entry);
	free(event);
	if (STAILQ_EMPTY(&eq->events))
		eventfd_read(eq->fd, &count);
}

static ssize_t eq_read(struct fid_eq *fid, uint32_t *type, void *buf, size_t len, uint64_t flags)
{
	struct zrndv_eq *eq = eq_of(&fid->fid);
	struct zrndv_eq_event *event;
	ssize_t result;

	if (is_inherited(eq))
		return zrndv_refuse_inherited("fi_eq_read");
	pthread_mutex_lock(&eq->lock);
	event = STAILQ_FIRST(&eq->events);
	if (!event) {
		result = -FI_EAGAIN;
	} else if (len < event->len) {
		result = zrndv_refuse(-FI_ETOOSMALL, "fi_eq_read: the event has %zu bytes",
				      event->len);
	} else {
		result = (ssize_t)event->len;
		*type = event->type;
		zrndv_copy(buf, event->bytes, event->len);
		if (!(flags & FI_PEEK))
			drop_first(eq);
	}
	pthread_mutex_unlock(&eq->lock);
	return result;
}

static ssize_t eq_readerr(struct fid_eq *fid, struct fi_eq_err_entry *entry, uint64_t flags)
{
	if (is_inherited(eq_of(&fid->fid)))
		return zrndv_refuse_inherited("fi_eq_readerr");
	return -FI_EAGAIN;
}

static ssize_t eq_write(struct fid_eq *fid, uint32_t type, const void *buf, size_t len,
			uint64_t flags)
{
	struct zrndv_eq *eq = eq_of(&fid->fid);
	struct zrndv_eq_event *event;

	if (is_inherited(eq))
		return zrndv_refuse_inherited("fi_eq_write");
	event = len <= SSIZE_MAX / 2 ? malloc(sizeof(*event) + len) : NULL;
	if (!event)
		return zrndv_refuse(-FI_ENOMEM, "fi_eq_write: cannot allocate %zu bytes", len);
	event->type = type;
	event->len = len;
	zrndv_copy(event->bytes, buf, len);
	pthread_mutex_lock(&eq->lock);
	STAILQ_INSERT_TAIL(&eq->events, event, entry);
	eventfd_write(eq->fd, 1);
	pthread_mutex_unlock(&eq->lock);
	return (ssize_t)len;
}

static ssize_t eq_sread(struct fid_eq *fid, uint32_t *type, void *buf, size_t len, int timeout,
			uint64_t flags)
{
	struct zrndv_eq *eq = eq_of(&fid->fid);
	uint64_t deadline = zrndv_deadline(timeout);
	bool uninterrupted = true;
	ssize_t result;

	if (eq->wait_obj == FI_WAIT_NONE)
		return zrndv_refuse(-FI_EINVAL, "fi_eq_sread: the EQ was opened with FI_WAIT_NONE");
	while ((result = eq_read(fid, type, buf, len, flags)) == -FI_EAGAIN && uninterrupted &&
	       zrndv_now() < deadline)
		uninterrupted = zrndv_sleep_on(eq->fd, deadline);
	return result;
}

static const char *eq_strerror(struct fid_eq *fid, int prov_errno, const void *err_data, char *buf,
			       size_t len)
{
	return zrndv_give_text(fi_strerror(prov_errno), buf, len);
}

int zrndv_eq_trywait(struct fid *fid)
{
	struct zrndv_eq *eq = eq_of(fid);
	bool empty;

	if (is_inherited(eq))
		return zrndv_refuse_inherited("fi_trywait");
	if (!zrndv_wait_has_fd(eq->wait_obj))
		return zrndv_refuse(-FI_EINVAL, "fi_trywait: the EQ has no wait descriptor");
	pthread_mutex_lock(&eq->lock);
	empty = STAILQ_EMPTY(&eq->events);
	pthread_mutex_unlock(&eq->lock);
	return empty ? 0 : -FI_EAGAIN;
}

static int eq_control(struct fid *fid, int command, void *arg)
{
	if (is_inherited(eq_of(fid)))
		return zrndv_refuse_inherited("fi_control");
	return zrndv_wait_control(eq_of(fid)->wait_obj, eq_of(fid)->fd, command, arg);
}

static int eq_close(struct fid *fid)
{
	struct zrndv_eq *eq = eq_of(fid);

	if (is_inherited(eq))
		return 0;
	if (eq->users)
		return zrndv_refuse(-FI_EBUSY, "fi_close: the EQ is still bound");
	while (!STAILQ_EMPTY(&eq->events))
		drop_first(eq);
	zrndv_fd_close(&eq->fd);
	eq->fabric->users--;
	free(eq);
	return 0;
}

int zrndv_eq_bind(struct zrndv_eq **slot, struct fid *fid, const char *call)
{
	if (!fid || fid->fclass != FI_CLASS_EQ || fid->ops->close != eq_close)
		return zrndv_refuse(-FI_EINVAL, "%s: the object is no EQ of zrndv's", call);
	if (*slot)
		return zrndv_refuse(-FI_EINVAL, "%s: an EQ is bound already", call);
	if (is_inherited(eq_of(fid)))
		return zrndv_refuse_inherited(call);
	*slot = eq_of(fid);
	(*slot)->users++;
	return 0;
}

void zrndv_eq_unbind(struct zrndv_eq *eq)
{
	assert(!eq || eq->users);
	if (eq)
		eq->users--;
}

static struct fi_ops fid_ops = {
	.size = sizeof(struct fi_ops),
	.close = eq_close,
	.bind = ZRNDV_ENOSYS(fi_bind),
	.control = eq_control,
	.ops_open = ZRNDV_ENOSYS(fi_open_ops),
};

static struct fi_ops_eq eq_ops = {
	.size = sizeof(struct fi_ops_eq),
	.read = eq_read,
	.readerr = eq_readerr,
	.write = eq_write,
	.sread = eq_sread,
	.strerror = eq_strerror,
};

int zrndv_eq_open(struct fid_fabric *fabric, struct fi_eq_attr *attr, struct fid_eq **fid,
		  void *context)
{
	struct zrndv_eq *eq;
	int fd;

	if (!attr)
		return zrndv_refuse(-FI_EINVAL, "fi_eq_open: attr is NULL");
	if (attr->flags & ~(FI_WRITE | FI_AFFINITY))
		return zrndv_refuse(-FI_EBADFLAGS, "fi_eq_open: flags %#" PRIx64, attr->flags);
	if (!zrndv_wait_is_offered(attr->wait_obj))
		return zrndv_refuse(-FI_ENOSYS, "fi_eq_open: wait_obj %d is not offered",
				    attr->wait_obj);
	fd = ZRNDV_FD_OPEN(eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC));
	if (fd < 0)
		return zrndv_refuse(fd, "fi_eq_open: cannot open an eventfd");
	eq = malloc(sizeof(*eq));
	if (!eq) {
		zrndv_fd_close(&fd);
		return zrndv_refuse(-FI_ENOMEM, "fi_eq_open: cannot allocate the EQ");
	}
	*eq = (struct zrndv_eq){
		.fid = { { FI_CLASS_EQ, context, &fid_ops }, &eq_ops },
		.fabric = zrndv_container(fabric, struct zrndv_fabric, fid),
		.fork_generation = zrndv_fork_generation(),
		.wait_obj = attr->wait_obj,
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.events = STAILQ_HEAD_INITIALIZER(eq->events),
		.fd = fd,
	};
	eq->fabric->users++;
	*fid = &eq->fid;
	return 0;
}
