/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The calls of fi_cq(3). Reading a CQ is what drives the progress of the endpoints that are bound
 * to it. Entries come from the CQ's ring, and errors from the overflow list behind it; the
 * protocols write both through core/cq.h.
 */
#include "api/cq.h"

#include <sys/mman.h>
#include <unistd.h>

#include "api/block.h"
#include "api/compat.h"
#include "api/cq_keep.h"
#include "api/enosys.h"
#include "api/fabric.h"
#include "api/text.h"
#include "proto/progress.h"

/* A read that finds entries waiting skips progress, but no more than so many times in a row. */
enum { READS_PER_POLL = 16 };
/* No program is linked below this address. */
enum { LOWEST_ADDRESS = 1 << 16 };

static struct zrndv_cq *cq_of(struct fid *fid)
{
	return zrndv_container(fid, struct zrndv_cq, fid.fid);
}

ZRNDV_INLINE void make_progress(struct zrndv_cq *cq)
{
	cq->reads_before_poll = READS_PER_POLL;
	zrndv_block_note_poll(&cq->wait);
	zrndv_progress_all(&cq->wait);
}

/* Each format's entry is the first `size` bytes of a tagged one. */
ZRNDV_INLINE ssize_t cq_read(struct fid_cq *fid, void *buf, size_t count, fi_addr_t *source,
			     size_t size)
{
	struct zrndv_cq *cq = cq_of(&fid->fid);
	struct zrndv_lock *lock = zrndv_lock_enter(&cq->wait.lock);
	uint32_t first;

	if (!lock)
		return zrndv_refuse_inherited("fi_cq_read");
	if (cq->read == cq->written || zrndv_unlikely(!count || !cq->reads_before_poll--))
		make_progress(cq);
	if (zrndv_unlikely(!TAILQ_EMPTY(&cq->overflow)))
		zrndv_cq_refill(cq);
	first = cq->read;
	if (first == cq->written) {
		ssize_t err = TAILQ_EMPTY(&cq->overflow) ? -FI_EAGAIN : -FI_EAVAIL;

		zrndv_block_leave(lock);
		return err;
	}
	count = zrndv_min(count, cq->written - first);
	cq->read = first + count;
	for (size_t i = 0; i < count; i++) {
		const struct zrndv_cq_slot *slot = &cq->ring[(first + i) % ZRNDV_CQ_RING];

		memcpy((char *)buf + i * size, &slot->entry, size);
		if (source)
			source[i] = slot->source;
	}
	/* Starting again at the front keeps the ring to a few lines of the cache. */
	if (cq->read == cq->written)
		cq->read = cq->written = 0;
	zrndv_lock_leave(lock);
	return (ssize_t)count;
}

/*
 * Writes an error entry's err_data, and returns its size. That is the sender's address if the error
 * is an unknown source under FI_SOURCE_ERR, and otherwise a text for fi_cq_strerror.
 */
static size_t write_err_data(struct zrndv_cq *cq, const struct zrndv_request *request, char *to,
			     size_t room)
{
	const char *why = request->unread.why ? request->unread.why : fi_strerror(-request->err);
	char peer[ZRNDV_NAME_TEXT_MAX];
	size_t size;

	if (request->err == -FI_EADDRNOTAVAIL &&
	    request->result.flags & (FI_RECV | FI_REMOTE_WRITE))
		size = zrndv_name_write(cq->wait.domain->addr_format, &request->unread.peer_name,
					to, room);
	else if (request->unread.peer_name.port)
		size = 1 + snprintf(to, room, "peer %s: %s",
				    zrndv_name_text(&request->unread.peer_name, peer), why);
	else
		size = 1 + snprintf(to, room, "%s", why);
	return zrndv_min(size, room);
}

/*
 * An empty peek and a cancellation need no text. Programs expect these errors, and some read them
 * into an entry whose err_data is whatever was on the stack, so nothing may be written there.
 */
static bool is_routine(int err)
{
	return err == FI_ENOMSG || err == FI_ECANCELED;
}

/* Field by field: the program's structure may be longer or shorter than ours. */
static void fill_err_entry(struct zrndv_cq *cq, const struct zrndv_request *request,
			   struct fi_cq_err_entry *entry)
{
	entry->op_context = request->result.op_context;
	entry->flags = request->result.flags;
	entry->len = request->result.len;
	entry->buf = request->result.buf;
	entry->data = request->result.data;
	entry->tag = request->result.tag;
	entry->olen = request->err == -FI_ETRUNC ? request->overflow_len : 0;
	entry->err = entry->prov_errno = -request->err;
	/* Before API version 1.5, the entry has no err_data_size. */
	if (zrndv_api_before_1_5(cq->wait.domain->fabric->fid.api_version)) {
		entry->err_data = cq->err_data;
		write_err_data(cq, request, cq->err_data, sizeof(cq->err_data));
		return;
	}
	/* An entry that is used again still holds our buffer, with the last text's size. */
	if (!entry->err_data_size || !entry->err_data || entry->err_data == cq->err_data) {
		entry->err_data = cq->err_data;
		entry->err_data_size = sizeof(cq->err_data);
	} else if (is_routine(entry->err)) {
		entry->err_data_size = 0;
		return;
	}
	entry->err_data_size = write_err_data(cq, request, entry->err_data, entry->err_data_size);
}

static ssize_t cq_readerr(struct fid_cq *fid, struct fi_cq_err_entry *entry, uint64_t flags)
{
	struct zrndv_cq *cq = cq_of(&fid->fid);
	struct zrndv_lock *lock = zrndv_lock_enter(&cq->wait.lock);
	struct zrndv_request *request;

	if (!lock)
		return zrndv_refuse_inherited("fi_cq_readerr");
	if (zrndv_cq_is_empty(cq))
		make_progress(cq);
	zrndv_cq_refill(cq);
	request = cq->read == cq->written ? TAILQ_FIRST(&cq->overflow) : NULL;
	if (request) {
		fill_err_entry(cq, request, entry);
		zrndv_cq_pop(cq);
	}
	zrndv_lock_leave(lock);
	return request ? 1 : -FI_EAGAIN;
}

static const char *cq_strerror(struct fid_cq *fid, int prov_errno, const void *err_data, char *buf,
			       size_t len)
{
	bool is_text = err_data && prov_errno != FI_EADDRNOTAVAIL && !is_routine(prov_errno);

	return zrndv_give_text(is_text ? err_data : fi_strerror(prov_errno), buf, len);
}

/* fi_cq_sread returns when the CQ has this many entries, an error, or a signal. */
struct wanted {
	struct zrndv_cq *cq;
	size_t entries;
};

static bool is_satisfied(void *arg)
{
	const struct wanted *wanted = arg;
	const struct zrndv_cq *cq = wanted->cq;

	return cq->written - cq->read >= wanted->entries || !TAILQ_EMPTY(&cq->overflow) ||
	       cq->signalled;
}

/* fi_cq_signal ends every fi_cq_sread under way, or else the next. The last to end clears it. */
static bool take_signal(struct zrndv_cq *cq)
{
	return cq->blocked ? cq->signalled : atomic_exchange(&cq->signalled, false);
}

/*
 * fi_cq(3) says that `cond` "is interpreted as a size_t threshold value". Most providers take the
 * pointer's own value, and some programs pass the address of a size_t. So it is an address only
 * if it could be one. A wrong guess does no harm, since a threshold is only a hint.
 */
static size_t threshold_of(const void *condition)
{
	uintptr_t value = (uintptr_t)condition, page = (uintptr_t)getpagesize();
	unsigned char resident;

	if (value < LOWEST_ADDRESS || value % _Alignof(size_t) ||
	    (mincore((char *)condition - value % page, 1, &resident) && errno == ENOMEM))
		return value;
	return *(const size_t *)condition;
}

static ssize_t cq_sreadfrom(struct fid_cq *fid, void *buf, size_t count, fi_addr_t *source,
			    const void *condition, int timeout)
{
	struct zrndv_cq *cq = cq_of(&fid->fid);
	struct wanted wanted = { cq, 1 };
	uint64_t deadline = zrndv_deadline(timeout);
	ssize_t result;
	bool last;

	if (cq->wait.kind == FI_WAIT_NONE)
		return zrndv_refuse(-FI_EINVAL, "fi_cq_sread: the CQ was opened with FI_WAIT_NONE");
	if (cq->threshold && count > 1)
		wanted.entries = zrndv_max(1, zrndv_min(threshold_of(condition), count));
	/* The lock is left before the read, so another thread may take the entries: wait again. */
	do {
		if (!zrndv_lock_enter(&cq->wait.lock))
			return zrndv_refuse_inherited("fi_cq_sread");
		zrndv_block_note_poll(&cq->wait);
		cq->blocked++;
		last = zrndv_block(&cq->wait, deadline, is_satisfied, &wanted) < 0;
		cq->blocked--;
		last |= zrndv_cq_is_empty(cq) && take_signal(cq);
		zrndv_lock_leave(zrndv_lock_of(&cq->wait.lock));
		result = fid->ops->readfrom(fid, buf, count, source);
	} while (result == -FI_EAGAIN && !last);
	return result;
}

static ssize_t cq_sread(struct fid_cq *fid, void *buf, size_t count, const void *condition,
			int timeout)
{
	return cq_sreadfrom(fid, buf, count, NULL, condition, timeout);
}

/* It takes no lock: under FI_THREAD_DOMAIN too, it comes from another thread. */
static int cq_signal(struct fid_cq *fid)
{
	struct zrndv_cq *cq = cq_of(&fid->fid);
	int err = zrndv_domain_check(cq->wait.domain, "fi_cq_signal");

	if (err)
		return err;
	cq->signalled = true;
	zrndv_wait_signal(&cq->wait);
	return 0;
}

int zrndv_cq_trywait(struct fid *fid)
{
	struct zrndv_cq *cq = cq_of(fid);
	int err;

	if (!zrndv_lock_enter(&cq->wait.lock))
		return zrndv_refuse_inherited("fi_trywait");
	err = zrndv_block_trywait(&cq->wait, is_satisfied, &(struct wanted){ cq, 1 });
	if (err == -FI_EAGAIN)
		take_signal(cq);
	zrndv_cq_poll_on_next_read(cq);
	zrndv_lock_leave(zrndv_lock_of(&cq->wait.lock));
	return err;
}

/* Each format has its own read, in which the size of an entry is a constant. */
#define FORMAT_OPS(name, type) \
	static ssize_t read_##name(struct fid_cq *fid, void *buf, size_t count) \
	{ \
		return cq_read(fid, buf, count, NULL, sizeof(type)); \
	} \
	static ssize_t readfrom_##name(struct fid_cq *fid, void *buf, size_t count, \
				       fi_addr_t *source) \
	{ \
		return cq_read(fid, buf, count, source, sizeof(type)); \
	} \
	static struct fi_ops_cq name##_ops = { \
		sizeof(struct fi_ops_cq), \
		read_##name, \
		readfrom_##name, \
		cq_readerr, \
		cq_sread, \
		cq_sreadfrom, \
		cq_signal, \
		cq_strerror, \
	}

FORMAT_OPS(context, struct fi_cq_entry);
FORMAT_OPS(msg, struct fi_cq_msg_entry);
FORMAT_OPS(data, struct fi_cq_data_entry);
FORMAT_OPS(tagged, struct fi_cq_tagged_entry);

static int cq_control(struct fid *fid, int command, void *arg)
{
	return zrndv_block_control(&cq_of(fid)->wait, command, arg);
}

static int cq_close(struct fid *fid)
{
	struct zrndv_cq *cq = cq_of(fid);

	if (zrndv_cq_close_if_kept(cq))
		return 0;
	return zrndv_domain_close_wait(cq, &cq->wait, &cq->users, cq);
}

static struct fi_ops fid_ops = {
	.size = sizeof(struct fi_ops),
	.close = cq_close,
	.bind = ZRNDV_ENOSYS(fi_bind),
	.control = cq_control,
	.ops_open = ZRNDV_ENOSYS(fi_open_ops),
};

struct zrndv_cq *zrndv_cq_in(const struct zrndv_domain *domain, struct fid *fid)
{
	return fid->ops == &fid_ops && cq_of(fid)->wait.domain == domain ? cq_of(fid) : NULL;
}

int zrndv_cq_open(struct fid_domain *domain, struct fi_cq_attr *attr, struct fid_cq **fid,
		  void *context)
{
	static struct fi_ops_cq *const ops[] = {
		[FI_CQ_FORMAT_UNSPEC] = &context_ops, [FI_CQ_FORMAT_CONTEXT] = &context_ops,
		[FI_CQ_FORMAT_MSG] = &msg_ops,	      [FI_CQ_FORMAT_DATA] = &data_ops,
		[FI_CQ_FORMAT_TAGGED] = &tagged_ops,
	};
	struct zrndv_cq *cq;
	int err;

	if (!attr)
		return zrndv_refuse(-FI_EINVAL, "fi_cq_open: attr is NULL");
	if ((size_t)attr->format >= ZRNDV_COUNT(ops))
		return zrndv_refuse(-FI_EINVAL, "fi_cq_open: format %d is unknown", attr->format);
	if (attr->wait_obj != FI_WAIT_NONE && (unsigned int)attr->wait_cond > FI_CQ_COND_THRESHOLD)
		return zrndv_refuse(-FI_EINVAL, "fi_cq_open: wait_cond %d is unknown",
				    attr->wait_cond);
	if (attr->flags & ~FI_AFFINITY)
		return zrndv_refuse(-FI_EBADFLAGS, "fi_cq_open: flags %#" PRIx64, attr->flags);
	cq = aligned_alloc(ZRNDV_LINE, sizeof(*cq));
	if (!cq)
		return zrndv_refuse(-FI_ENOMEM, "fi_cq_open: cannot allocate the CQ");
	memset(cq, 0, offsetof(struct zrndv_cq, ring));
	cq->fid = (struct fid_cq){ { FI_CLASS_CQ, context, &fid_ops }, ops[attr->format] };
	cq->threshold = attr->wait_cond == FI_CQ_COND_THRESHOLD;
	zrndv_cq_init(cq, attr->size);
	err = zrndv_domain_open_wait(zrndv_domain_of(domain), &cq->wait, attr->wait_obj,
				     "fi_cq_open");
	if (err) {
		free(cq);
		return err;
	}
	if (attr->format == FI_CQ_FORMAT_UNSPEC)
		attr->format = FI_CQ_FORMAT_CONTEXT;
	*fid = &cq->fid;
	return 0;
}
