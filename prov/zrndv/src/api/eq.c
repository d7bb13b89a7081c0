/* SPDX-License-Identifier: BSD-2-Clause */
/* The calls of fi_eq(3), on a locked list of events. */
#include "api/eq.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>

#include "api/block.h"
#include "api/compat.h"
#include "api/enosys.h"
#include "api/handles.h"
#include "api/object.h"
#include "api/text.h"

static struct zrndv_eq *eq_of(struct fid *fid)
{
	return zrndv_container(fid, struct zrndv_eq, fid.fid);
}

/* Whether this process is a forked child of the one that opened the EQ, and so may not use it. */
static bool is_inherited(const struct zrndv_eq *eq)
{
	return eq->fork_generation != zrndv_fork_generation();
}

struct zrndv_eq_event *zrndv_eq_event_new(size_t len)
{
	return len <= SSIZE_MAX / 2 ? calloc(1, sizeof(struct zrndv_eq_event) + len) : NULL;
}

void zrndv_eq_post(struct zrndv_eq *eq, struct zrndv_eq_event *event)
{
	pthread_mutex_lock(&eq->lock);
	TAILQ_INSERT_TAIL(&eq->events, event, entry);
	eventfd_write(eq->event_fd, 1);
	pthread_mutex_unlock(&eq->lock);
}

static struct zrndv_eq_event *dequeue(struct zrndv_eq *eq, struct zrndv_eq_event *event)
{
	TAILQ_REMOVE(&eq->events, event, entry);
	if (TAILQ_EMPTY(&eq->events))
		eventfd_read(eq->event_fd, &(eventfd_t){ 0 });
	return event;
}

void zrndv_eq_forget(struct zrndv_eq *eq, const struct fid *fid)
{
	struct zrndv_eq_event *event;

	pthread_mutex_lock(&eq->lock);
	ZRNDV_FOREACH_SAFE(event, &eq->events, entry) {
		if (event->fid != fid)
			continue;
		fi_freeinfo(event->info);
		free(dequeue(eq, event));
	}
	pthread_mutex_unlock(&eq->lock);
}

/* The private data of a connection event is cut to fit. An event of the program's never is. */
static ssize_t copy_event(const struct zrndv_eq_event *event, void *buf, size_t len)
{
	struct fi_eq_cm_entry entry = { event->fid, event->info };
	size_t header_len = event->fid ? sizeof(entry) : 0,
	       needed = event->fid ? header_len : event->len;

	if (len < needed)
		return zrndv_refuse(-FI_ETOOSMALL, "fi_eq_read: the event has %zu bytes", needed);
	len = zrndv_min(len, header_len + event->len);
	zrndv_copy(buf, &entry, header_len);
	if (len > header_len)
		memcpy((char *)buf + header_len, event->bytes, len - header_len);
	return (ssize_t)len;
}

static ssize_t read_event(struct zrndv_eq *eq, uint32_t *type, void *buf, size_t len,
			  uint64_t flags)
{
	struct zrndv_eq_event *event;
	ssize_t result;

	pthread_mutex_lock(&eq->lock);
	event = TAILQ_FIRST(&eq->events);
	if (!event)
		result = -FI_EAGAIN;
	else
		result = event->err ? -FI_EAVAIL : copy_event(event, buf, len);
	if (result >= 0) {
		*type = event->type;
		if (!(flags & FI_PEEK))
			free(dequeue(eq, event));
	}
	pthread_mutex_unlock(&eq->lock);
	return result;
}

static ssize_t eq_read(struct fid_eq *fid, uint32_t *type, void *buf, size_t len, uint64_t flags)
{
	struct zrndv_eq *eq = eq_of(&fid->fid);

	if (is_inherited(eq))
		return zrndv_refuse_inherited("fi_eq_read");
	zrndv_eq_sources_poll(&eq->sources, false);
	return read_event(eq, type, buf, len, flags);
}

/* Returns the entry's size, which ends before err_data_size for a program of API 1.4. */
static ssize_t fill_error(struct zrndv_eq *eq, struct zrndv_eq_event *event,
			  struct fi_eq_err_entry *entry)
{
	bool old = zrndv_api_before_1_5(eq->fabric->fid.api_version);
	/* An entry that is used again still holds our buffer, with the last error's size. */
	bool lends =
		old || !entry->err_data_size || !entry->err_data || entry->err_data == eq->err_data;
	size_t len = zrndv_min(event->len, lends ? sizeof(eq->err_data) : entry->err_data_size);

	entry->fid = event->fid;
	entry->context = event->fid->context;
	entry->data = 0;
	entry->err = entry->prov_errno = -event->err;
	if (lends)
		entry->err_data = len ? eq->err_data : NULL;
	zrndv_copy(entry->err_data, event->bytes, len);
	if (old)
		return offsetof(struct fi_eq_err_entry, err_data_size);
	entry->err_data_size = len;
	return sizeof(*entry);
}

static ssize_t eq_readerr(struct fid_eq *fid, struct fi_eq_err_entry *entry, uint64_t flags)
{
	struct zrndv_eq *eq = eq_of(&fid->fid);
	struct zrndv_eq_event *event;
	ssize_t result = -FI_EAGAIN;

	if (is_inherited(eq))
		return zrndv_refuse_inherited("fi_eq_readerr");
	pthread_mutex_lock(&eq->lock);
	event = TAILQ_FIRST(&eq->events);
	if (event && event->err)
		result = fill_error(eq, event, entry);
	if (result > 0 && !(flags & FI_PEEK))
		free(dequeue(eq, event));
	pthread_mutex_unlock(&eq->lock);
	return result;
}

static ssize_t eq_write(struct fid_eq *fid, uint32_t type, const void *buf, size_t len,
			uint64_t flags)
{
	struct zrndv_eq *eq = eq_of(&fid->fid);
	struct zrndv_eq_event *event;

	if (is_inherited(eq))
		return zrndv_refuse_inherited("fi_eq_write");
	event = zrndv_eq_event_new(len);
	if (!event)
		return zrndv_refuse(-FI_ENOMEM, "fi_eq_write: cannot allocate %zu bytes", len);
	event->type = type;
	event->len = len;
	zrndv_copy(event->bytes, buf, len);
	zrndv_eq_post(eq, event);
	return (ssize_t)len;
}

static ssize_t eq_sread(struct fid_eq *fid, uint32_t *type, void *buf, size_t len, int timeout,
			uint64_t flags)
{
	struct zrndv_eq *eq = eq_of(&fid->fid);
	uint64_t deadline = zrndv_deadline(timeout);
	bool uninterrupted = true;

	if (is_inherited(eq))
		return zrndv_refuse_inherited("fi_eq_sread");
	if (eq->wait_obj == FI_WAIT_NONE)
		return zrndv_refuse(-FI_EINVAL, "fi_eq_sread: the EQ was opened with FI_WAIT_NONE");
	for (;;) {
		ssize_t result;

		zrndv_eq_sources_poll(&eq->sources, true);
		result = read_event(eq, type, buf, len, flags);
		if (result != -FI_EAGAIN || !uninterrupted || zrndv_now() >= deadline)
			return result;
		uninterrupted = zrndv_sleep_on(eq->epoll, deadline);
	}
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
	zrndv_eq_sources_poll(&eq->sources, true);
	pthread_mutex_lock(&eq->lock);
	empty = TAILQ_EMPTY(&eq->events);
	pthread_mutex_unlock(&eq->lock);
	return empty ? 0 : -FI_EAGAIN;
}

static int eq_control(struct fid *fid, int command, void *arg)
{
	if (is_inherited(eq_of(fid)))
		return zrndv_refuse_inherited("fi_control");
	return zrndv_wait_control(eq_of(fid)->wait_obj, eq_of(fid)->epoll, command, arg);
}

static int eq_close(struct fid *fid)
{
	struct zrndv_eq *eq = eq_of(fid);

	if (is_inherited(eq))
		return 0;
	if (eq->users)
		return zrndv_refuse(-FI_EBUSY, "fi_close: the EQ is still bound");
	zrndv_eq_sources_close(&eq->sources);
	zrndv_eq_forget(eq, NULL);
	zrndv_fd_close(&eq->epoll);
	zrndv_fd_close(&eq->event_fd);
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

static int open_descriptors(struct zrndv_eq *eq)
{
	eq->event_fd = ZRNDV_FD_OPEN(eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC));
	if (eq->event_fd < 0)
		return eq->event_fd;
	eq->epoll = ZRNDV_FD_OPEN(epoll_create1(EPOLL_CLOEXEC));
	if (eq->epoll < 0)
		return eq->epoll;
	return epoll_ctl(eq->epoll, EPOLL_CTL_ADD, eq->event_fd,
			 &(struct epoll_event){ .events = EPOLLIN }) ?
		       -errno :
		       0;
}

int zrndv_eq_open(struct fid_fabric *fabric, struct fi_eq_attr *attr, struct fid_eq **fid,
		  void *context)
{
	struct zrndv_eq *eq;
	int err;

	if (!attr)
		return zrndv_refuse(-FI_EINVAL, "fi_eq_open: attr is NULL");
	if (attr->flags & ~(FI_WRITE | FI_AFFINITY))
		return zrndv_refuse(-FI_EBADFLAGS, "fi_eq_open: flags %#" PRIx64, attr->flags);
	if (!zrndv_wait_is_offered(attr->wait_obj))
		return zrndv_refuse(-FI_ENOSYS, "fi_eq_open: wait_obj %d is not offered",
				    attr->wait_obj);
	eq = malloc(sizeof(*eq));
	if (!eq)
		return zrndv_refuse(-FI_ENOMEM, "fi_eq_open: cannot allocate the EQ");
	*eq = (struct zrndv_eq){
		.fid = { { FI_CLASS_EQ, context, &fid_ops }, &eq_ops },
		.fabric = zrndv_container(fabric, struct zrndv_fabric, fid),
		.fork_generation = zrndv_fork_generation(),
		.wait_obj = attr->wait_obj,
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.events = TAILQ_HEAD_INITIALIZER(eq->events),
		.epoll = -1,
	};
	zrndv_eq_sources_init(&eq->sources);
	eq->fabric->users++;
	err = open_descriptors(eq);
	if (err) {
		eq_close(&eq->fid.fid);
		return zrndv_refuse(err, "fi_eq_open: cannot open the wait object");
	}
	*fid = &eq->fid;
	return 0;
}
