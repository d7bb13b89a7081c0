/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The fake NIC's work on the program's memory: borrowed payloads (loans), registrations, gets and
 * puts.
 */
#include "rig/buffer.h"
#include "rig/fake.h"

struct fake_registration {
	LIST_ENTRY(fake_registration) entry;
	uint64_t serial;
	struct zrndv_span span;
	unsigned int access;
};

struct fake_work {
	TAILQ_ENTRY(fake_work) entry;
	struct zrndv_nic_work *work;
	struct zrndv_span span;
	const struct fake_registration *local; /* NULL for a loan */
	uint64_t remote;
	bool puts;
	char bytes[FAKE_SEGMENT]; /* of a loan, as they were when it began */
};

static void begin_work(struct fake_link *link, struct fake_work *item)
{
	struct fake_work *other;
	size_t works = 0;

	CHECK(!item->work->pending, "work was used twice at once");
	item->work->pending = true;
	item->work->nic_data = item;
	TAILQ_INSERT_TAIL(&link->works, item, entry);
	TAILQ_FOREACH(other, &link->works, entry)
		link->most_works = zrndv_max(link->most_works, ++works);
}

void fake_borrow(struct fake_link *link, struct zrndv_span span, struct zrndv_nic_work *work)
{
	struct fake_work *item = rig_alloc(sizeof(*item));

	item->work = work;
	item->span = span;
	zrndv_span_gather(item->bytes, span);
	begin_work(link, item);
}

static void check_loan(const struct fake_work *item)
{
	char now[FAKE_SEGMENT];

	zrndv_span_gather(now, item->span);
	CHECK(!memcmp(now, item->bytes, item->span.len), "a buffer changed while it was lent");
}

/* The serial number comes from the peer, so a wrong one is no fault of the protocols. */
static const struct fake_registration *find_exposed(const struct fake_link *link,
						    const struct fake_work *item)
{
	struct fake_registration *exposed;

	if (!link->other)
		return NULL;
	LIST_FOREACH(exposed, &link->other->registered, entry)
		if (exposed->serial == item->remote &&
		    exposed->access & (item->puts ? ZRNDV_PEER_PUTS : ZRNDV_PEER_GETS) &&
		    item->span.offset + item->span.len <= exposed->span.len)
			return exposed;
	return NULL;
}

static int move(struct fake_link *link, const struct fake_work *item)
{
	const struct fake_registration *exposed = find_exposed(link, item);
	struct zrndv_span far = exposed ? exposed->span : (struct zrndv_span){ 0 };

	far.offset = item->span.offset;
	far.len = exposed ? item->span.len : 0;
	if (!exposed && item->puts)
		return -FI_ECANCELED;
	if (!exposed || fault_strikes(FAULT_FAIL)) {
		zrndv_span_scatter(item->puts ? far : item->span, pattern(UINT16_MAX));
		return -FI_EIO;
	}
	link->bytes_moved += item->span.len;
	clock_skip(link->move_time);
	if (item->puts)
		zrndv_span_copy(far, item->span);
	else
		zrndv_span_copy(item->span, far);
	return 0;
}

void fake_abort(struct zrndv_link *base, struct zrndv_nic_work *work)
{
	struct fake_work *item = work->nic_data;

	CHECK(work->pending, "work was aborted that is not pending");
	if (!item->local)
		check_loan(item);
	TAILQ_REMOVE(&fake_link_of(base)->works, item, entry);
	work->pending = false;
	free(item);
}

void fake_work(struct fake_link *link)
{
	struct fake_work *item = TAILQ_FIRST(&link->works);
	struct zrndv_nic_work *work = item->work;
	int err = item->local ? move(link, item) : 0;

	fake_abort(&link->link, work);
	link->link.nic->env->callbacks->done(&link->link, work, err);
}

int fake_prepare(struct zrndv_link *base, const struct zrndv_span *span, unsigned int access,
		 struct zrndv_memh *buffer, struct zrndv_rkey *remote)
{
	struct fake_link *link = fake_link_of(base);
	struct fake_registration *made;

	CHECK(base->can_get && !span->offset && !buffer->handle, "a wrong call to prepare");
	if (fault_strikes(FAULT_REFUSE))
		return -FI_ENOMEM;
	made = buffer->handle = rig_alloc(sizeof(*made));
	*made = (struct fake_registration){ .serial = ++link->registrations,
					    .span = *span,
					    .access = access };
	LIST_INSERT_HEAD(&link->registered, made, entry);
	remote->len = sizeof(made->serial);
	memcpy(remote->bytes, &made->serial, remote->len);
	return 0;
}

static struct fake_registration *demand(struct fake_link *link, const struct zrndv_memh *buffer)
{
	struct fake_registration *held;

	LIST_FOREACH(held, &link->registered, entry)
		if (held == buffer->handle)
			break;
	CHECK(held, "a buffer is not registered");
	return held;
}

/* One thread runs both nodes, so no put is ever under way. */
bool fake_revoke(struct zrndv_link *link, struct zrndv_memh *buffer)
{
	demand(fake_link_of(link), buffer)->access &= ~(unsigned int)ZRNDV_PEER_PUTS;
	return true;
}

void fake_release(struct zrndv_link *base, struct zrndv_memh *buffer)
{
	struct fake_link *link = fake_link_of(base);
	struct fake_registration *held = demand(link, buffer);
	struct fake_work *item;

	TAILQ_FOREACH(item, &link->works, entry)
		CHECK(item->local != held, "a buffer was released with work pending");
	LIST_REMOVE(held, entry);
	free(held);
}

static int begin_move(struct fake_link *link, bool puts, struct zrndv_memh *buffer,
		      const struct zrndv_span *span, const struct zrndv_rkey *remote,
		      struct zrndv_nic_work *work)
{
	const struct fake_registration *local = demand(link, buffer);
	struct fake_work *item;
	int err;

	CHECK(local->access & (puts ? ZRNDV_LOCAL_PUTS : ZRNDV_LOCAL_GETS) &&
		      span->iov == local->span.iov && span->offset + span->len <= local->span.len,
	      "a move goes beyond its registration");
	CHECK(span->len && span->len <= FAKE_SEGMENT, "a move of %zu bytes", span->len);
	if (fault_strikes(FAULT_FULL)) {
		link->was_full = true;
		return -FI_EAGAIN;
	}
	item = rig_alloc(sizeof(*item));
	item->work = work;
	item->span = *span;
	item->local = local;
	item->puts = puts;
	memcpy(&item->remote, remote->bytes, sizeof(item->remote));
	if (link->style == FAKE_RDMA) {
		begin_work(link, item);
		return 0;
	}
	err = move(link, item);
	free(item);
	return err;
}

int fake_get(struct zrndv_link *link, struct zrndv_memh *buffer, const struct zrndv_span *span,
	     const struct zrndv_rkey *remote, struct zrndv_nic_work *work)
{
	return begin_move(fake_link_of(link), false, buffer, span, remote, work);
}

int fake_put(struct zrndv_link *link, struct zrndv_memh *buffer, const struct zrndv_span *span,
	     const struct zrndv_rkey *remote, struct zrndv_nic_work *work)
{
	return begin_move(fake_link_of(link), true, buffer, span, remote, work);
}
