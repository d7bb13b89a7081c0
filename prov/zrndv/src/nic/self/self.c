/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The transport by which a worker reaches itself. It has one link, whose frames wait in a queue on
 * the heap until the next poll. Its get copies straight from the sender's buffer to the receiver's.
 * This is the shortest example of nic/nic.h and nic/transport.h.
 */
#include <stdlib.h>

#include "base/copy.h"
#include "base/hash.h"
#include "nic/transport.h"

/* The rendezvous threshold, which is also the most payload in a frame. */
#define THRESHOLD (16 * ZRNDV_KIB)
/* Sends are refused while this many bytes are queued. */
#define QUEUE_MAX (256 * ZRNDV_KIB)

struct frame {
	STAILQ_ENTRY(frame) entry;
	size_t header_len, len;
	char bytes[];
};

/*
 * A buffer that a get may read. The rkey is `serial`, which is never reused, so an old one fails.
 */
struct registration {
	uint64_t serial;
	struct zrndv_span span;
	UT_hash_handle hh;
};

struct self {
	struct zrndv_nic nic;
	struct zrndv_link link;
	STAILQ_HEAD(, frame) frames;
	/* Bytes in `frames`. No header is empty, so this is 0 only if there is no frame. */
	size_t queued;
	struct frame *reserve; /* used when malloc fails, so that frames still move */
	struct registration *registrations;
	uint64_t serial;
};

/*
 * The handles of buffers that we get into, which need no registration. Only their addresses matter:
 * they record whether the access had ZRNDV_WATCHED.
 */
static char plain_handle, watched_handle;

static struct self *self_of(struct zrndv_link *link)
{
	return zrndv_container(link, struct self, link);
}

static ssize_t self_send(struct zrndv_link *link, const void *header, size_t header_len,
			 const struct zrndv_span *payload, unsigned int flags,
			 struct zrndv_nic_work *work)
{
	struct self *self = self_of(link);
	struct zrndv_span part = *payload;
	struct frame *frame;

	assert(zrndv_header_len_is_valid(header_len));
	part.len = zrndv_min(part.len, THRESHOLD);
	if (link->err || self->queued >= QUEUE_MAX)
		return -FI_EAGAIN;
	frame = malloc(sizeof(*frame) + header_len + part.len);
	if (!frame) {
		/* The reserve may be in the queue, so it is free only when that is empty. */
		if (self->queued)
			return -FI_EAGAIN;
		frame = self->reserve;
		part.len = zrndv_min(part.len, ZRNDV_SHORT_MAX);
	}
	frame->header_len = header_len;
	frame->len = part.len;
	zrndv_span_gather(mempcpy(frame->bytes, header, header_len), part);
	STAILQ_INSERT_TAIL(&self->frames, frame, entry);
	self->queued += header_len + part.len;
	self->nic.busy = true;
	return (ssize_t)part.len;
}

static void drop_first(struct self *self)
{
	struct frame *frame = STAILQ_FIRST(&self->frames);

	assert(frame && self->queued >= frame->header_len + frame->len);
	STAILQ_REMOVE_HEAD(&self->frames, entry);
	self->queued -= frame->header_len + frame->len;
	self->nic.busy = self->queued;
	if (frame != self->reserve)
		free(frame);
}

static bool self_drain(struct zrndv_link *link)
{
	struct self *self = self_of(link);

	while (self->queued) {
		struct frame *frame = STAILQ_FIRST(&self->frames);
		int err = self->nic.env->callbacks->deliver(link, frame->bytes, frame->header_len,
							    frame->bytes + frame->header_len,
							    frame->len, frame->len);

		if (err == -FI_EAGAIN)
			return false;
		if (err)
			zrndv_link_fail(link, err, NULL);
		drop_first(self);
	}
	return true;
}

/* The NIC has no fd, so it is polled only while it is busy, which means that it has frames. */
static bool self_poll(struct zrndv_nic *nic)
{
	self_drain(&zrndv_container(nic, struct self, nic)->link);
	return true;
}

static bool self_arm(struct zrndv_nic *nic, uint64_t *wake_at)
{
	return !nic->busy;
}

static bool self_finish(struct zrndv_link *link)
{
	return true;
}

static void self_close(struct zrndv_link *link)
{
	while (self_of(link)->queued)
		drop_first(self_of(link));
}

static int self_mem_reg(struct zrndv_link *link, const struct zrndv_span *span, unsigned int access,
			struct zrndv_memh *memh, struct zrndv_rkey *rkey)
{
	struct self *self = self_of(link);
	struct registration *reg;

	if (!(access & ZRNDV_PEER_GETS)) {
		memh->handle = access & ZRNDV_WATCHED ? &watched_handle : &plain_handle;
		return 0;
	}
	reg = malloc(sizeof(*reg));
	if (!reg)
		return -FI_ENOMEM;
	reg->serial = ++self->serial;
	reg->span = *span;
	HASH_ADD(hh, self->registrations, serial, sizeof(reg->serial), reg);
	if (!zrndv_hash_added(reg)) {
		free(reg);
		return -FI_ENOMEM;
	}
	memh->handle = reg;
	rkey->len = sizeof(reg->serial);
	memcpy(rkey->bytes, &reg->serial, rkey->len);
	return 0;
}

static void self_mem_dereg(struct zrndv_link *link, struct zrndv_memh *memh)
{
	struct self *self = self_of(link);
	struct registration *reg = memh->handle;

	if (memh->handle == &plain_handle || memh->handle == &watched_handle)
		return;
	HASH_DELETE(hh, self->registrations, reg);
	free(reg);
}

/* An RMA write may overlap its own source. That needs memmove, even though it may store twice. */
static bool overlap(struct zrndv_span a, struct zrndv_span b)
{
	struct iovec ours[ZRNDV_IOV_MAX], theirs[ZRNDV_IOV_MAX];
	size_t our_count = zrndv_span_slice(a, ours), their_count = zrndv_span_slice(b, theirs);

	for (size_t i = 0; i < our_count; i++) {
		for (size_t j = 0; j < their_count; j++) {
			uintptr_t x = (uintptr_t)ours[i].iov_base,
				  y = (uintptr_t)theirs[j].iov_base;

			if (x < y + theirs[j].iov_len && y < x + ours[i].iov_len)
				return true;
		}
	}
	return false;
}

static int self_get(struct zrndv_link *link, struct zrndv_memh *memh, const struct zrndv_span *span,
		    const struct zrndv_rkey *rkey, struct zrndv_nic_work *work)
{
	struct registration *reg;
	struct zrndv_span from;

	HASH_FIND(hh, self_of(link)->registrations, rkey->bytes, sizeof(reg->serial), reg);
	if (!reg)
		return -FI_ECANCELED;
	from = (struct zrndv_span){ reg->span.iov, reg->span.count, span->offset, span->len };
	if (memh->handle == &watched_handle && !overlap(*span, from))
		zrndv_span_copy_once(*span, from);
	else
		zrndv_span_copy(*span, from);
	return 0;
}

static void self_destroy(struct zrndv_nic *nic)
{
	struct self *self = zrndv_container(nic, struct self, nic);

	assert(!self->queued && !self->registrations);
	free(self->reserve);
	free(self);
}

static const struct zrndv_nic_ops self_ops = {
	.poll = self_poll,
	.arm = self_arm,
	.destroy = self_destroy,
	.send = self_send,
	.drain = self_drain,
	.finish = self_finish,
	.close = self_close,
	.mem_reg = self_mem_reg,
	.mem_dereg = self_mem_dereg,
	.get = self_get,
};

static struct zrndv_nic *self_open(const struct zrndv_nic_env *env, zrndv_control_fn *control)
{
	struct self *self = calloc(1, sizeof(*self));

	if (!self)
		return NULL;
	self->reserve = malloc(sizeof(struct frame) + ZRNDV_HEADER_MAX + ZRNDV_SHORT_MAX);
	if (!self->reserve) {
		free(self);
		return NULL;
	}
	self->nic = (struct zrndv_nic){ .ops = &self_ops, .env = env, .fd = -1 };
	STAILQ_INIT(&self->frames);
	return &self->nic;
}

static struct zrndv_link *self_link(struct zrndv_nic *nic)
{
	struct self *self = zrndv_container(nic, struct self, nic);

	self->link = (struct zrndv_link){
		.ops = &self_ops,
		.nic = nic,
		.transport = ZRNDV_SELF,
		.threshold = THRESHOLD,
		.segment = 256 * ZRNDV_KIB,
		.can_get = true,
		.mover = ZRNDV_MOVER_GET,
	};
	return &self->link;
}

const struct zrndv_transport_desc zrndv_self_transport = {
	.open = self_open,
	.reach = ZRNDV_REACH_IN_PROCESS,
	.in_process = { .link = self_link },
};
