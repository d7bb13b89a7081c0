/* SPDX-License-Identifier: BSD-2-Clause */
/* The fake NIC's links and frames; see fake.h. */
#include "rig/fake.h"

enum { PART = 2500 };

struct fake {
	struct zrndv_nic nic;
	TAILQ_HEAD(, fake_link) links;
};

static struct fake *fake_of(struct zrndv_nic *nic)
{
	return zrndv_container(nic, struct fake, nic);
}

struct fake_frame *fake_frame_add(struct fake_link *link, const void *header, size_t header_len,
				  size_t len)
{
	struct fake_frame *frame = rig_alloc(sizeof(*frame));

	CHECK(header_len && header_len <= ZRNDV_HEADER_MAX && !(header_len % 8),
	      "a header of %zu bytes", header_len);
	memcpy(frame->header, header, header_len);
	frame->header_len = header_len;
	frame->len = len;
	frame->payload = rig_alloc(len);
	TAILQ_INSERT_TAIL(&link->inbox, frame, entry);
	link->frames++;
	return frame;
}

void fake_frame_drop(struct fake_link *link, struct fake_frame *frame)
{
	link->begun &= frame != TAILQ_FIRST(&link->inbox);
	TAILQ_REMOVE(&link->inbox, frame, entry);
	link->frames--;
	free(frame->payload);
	free(frame);
}

static void drop_all(struct fake_link *link)
{
	struct fake_frame *frame;

	ZRNDV_FOREACH_SAFE(frame, &link->inbox, entry)
		fake_frame_drop(link, frame);
}

static ssize_t fake_send(struct zrndv_link *base, const void *header, size_t header_len,
			 const struct zrndv_span *payload, unsigned int flags,
			 struct zrndv_nic_work *work)
{
	struct fake_link *link = fake_link_of(base), *other = link->other;
	struct zrndv_span part = *payload;

	CHECK(work || part.len <= (flags & ZRNDV_SEND_WHOLE ? base->medium_max : ZRNDV_SHORT_MAX),
	      "a long payload came with no work");
	if (base->err || !other || other->frames >= other->room || fault_strikes(FAULT_FULL)) {
		link->was_full = true;
		return -FI_EAGAIN;
	}
	part.len = zrndv_min(part.len, FAKE_SEGMENT);
	zrndv_span_gather(fake_frame_add(other, header, header_len, part.len)->payload, part);
	if (link->style != FAKE_MEMORY && part.len > ZRNDV_SHORT_MAX)
		fake_borrow(link, part, work);
	link->bytes_moved += part.len;
	if (part.len > ZRNDV_SHORT_MAX)
		clock_skip(link->frame_time);
	return (ssize_t)part.len;
}

/* The header is a block of its own, so that a sanitizer sees a read past its end. */
static int begin_frame(struct fake_link *link, const struct fake_frame *frame)
{
	bool in_parts = link->style == FAKE_STREAM && frame->len > ZRNDV_SHORT_MAX;
	void *header = memcpy(rig_alloc(frame->header_len), frame->header, frame->header_len);
	int err;

	link->scattered = in_parts ? frame->len % PART : frame->len;
	err = link->link.nic->env->callbacks->deliver(&link->link, header, frame->header_len,
						      frame->payload, link->scattered, frame->len);
	free(header);
	return err;
}

static void place_part(struct fake_link *link, const struct fake_frame *frame)
{
	const struct zrndv_nic_callbacks *host = link->link.nic->env->callbacks;
	size_t left = frame->len - link->scattered;
	struct zrndv_span span = host->scatter_span(&link->link, left);
	size_t len = zrndv_min(span.len ? span.len : left, PART);

	CHECK(span.len <= left, "the host has room for more than was asked");
	span.len = span.count ? len : 0;
	zrndv_span_scatter(span, frame->payload + link->scattered);
	link->scattered += len;
	host->scattered(&link->link, len);
}

/* Delivers a frame or a part of one. False if `deliver` asked for a retry. */
static bool deliver(struct fake_link *link)
{
	struct fake_frame *frame = TAILQ_FIRST(&link->inbox);
	int err = 0;

	if (link->begun)
		place_part(link, frame);
	else
		err = begin_frame(link, frame);
	link->begun = !err;
	if (err && err != -FI_EAGAIN) {
		link->malformed = true;
		zrndv_link_fail(&link->link, err, NULL);
	} else if (!err && link->scattered == frame->len) {
		fake_frame_drop(link, frame);
	}
	return err != -FI_EAGAIN;
}

static bool has_work(const struct fake_link *link)
{
	return !link->link.err &&
	       (link->frames || !link->other || !TAILQ_EMPTY(&link->works) || link->was_full);
}

static void snap(struct fake_link *link)
{
	drop_all(link);
	zrndv_link_fail(&link->link, -FI_EIO, NULL);
}

static bool fake_poll(struct zrndv_nic *nic)
{
	struct fake_link *link;
	bool any = false;

	TAILQ_FOREACH(link, &fake_of(nic)->links, entry) {
		if (!has_work(link) || fault_strikes(FAULT_DELAY))
			continue;
		any = true;
		if (link->slowness && ++link->polls % link->slowness)
			continue;
		link->was_full = false;
		if (!link->other) {
			zrndv_link_fail(&link->link, -FI_ECONNRESET, NULL);
		} else if (fault_strikes(FAULT_BREAK)) {
			snap(link);
			snap(link->other);
		} else {
			if (link->frames)
				deliver(link);
			if (!TAILQ_EMPTY(&link->works))
				fake_work(link);
		}
	}
	return any;
}

static bool fake_arm(struct zrndv_nic *nic, uint64_t *wake_at)
{
	struct fake_link *link;

	TAILQ_FOREACH(link, &fake_of(nic)->links, entry)
		if (has_work(link))
			return false;
	return true;
}

bool fake_is_quiet(struct node *node)
{
	return fake_arm(node->inner->cm.nic[FAKE_TRANSPORT], NULL);
}

static bool fake_drain(struct zrndv_link *base)
{
	struct fake_link *link = fake_link_of(base);

	while (link->frames && !link->malformed)
		if (!deliver(link))
			return false;
	return true;
}

static bool fake_finish(struct zrndv_link *base)
{
	fake_link_of(base)->finished = true;
	return true;
}

static void fake_close(struct zrndv_link *base)
{
	struct fake_link *link = fake_link_of(base);

	CHECK(TAILQ_EMPTY(&link->works), "a link closed with work pending");
	CHECK(LIST_EMPTY(&link->registered), "a link closed with a buffer prepared");
	if (link->other) {
		link->other->link.goodbye = link->finished;
		link->other->other = NULL;
	}
	drop_all(link);
	TAILQ_REMOVE(&fake_of(base->nic)->links, link, entry);
	free(link);
}

static void fake_destroy(struct zrndv_nic *nic)
{
	CHECK(TAILQ_EMPTY(&fake_of(nic)->links), "a NIC was destroyed with a link open");
	free(fake_of(nic));
}

static const struct zrndv_nic_ops fake_ops = {
	.poll = fake_poll,
	.arm = fake_arm,
	.destroy = fake_destroy,
	.send = fake_send,
	.drain = fake_drain,
	.finish = fake_finish,
	.close = fake_close,
	.abort = fake_abort,
	.mem_reg = fake_prepare,
	.mem_revoke = fake_revoke,
	.mem_dereg = fake_release,
	.get = fake_get,
	.put = fake_put,
};

static struct fake *nic_for(struct zrndv_cm *cm)
{
	struct fake *fake;

	if (cm->nic[FAKE_TRANSPORT])
		return fake_of(cm->nic[FAKE_TRANSPORT]);
	fake = rig_alloc(sizeof(*fake));
	fake->nic = (struct zrndv_nic){ .ops = &fake_ops, .env = &cm->env, .fd = -1, .busy = true };
	TAILQ_INIT(&fake->links);
	cm->nic[FAKE_TRANSPORT] = &fake->nic;
	cm->nics |= 1U << FAKE_TRANSPORT;
	return fake;
}

static struct zrndv_peer *peer_for(struct node *node, const struct node *other)
{
	struct zrndv_vc *vc;

	MUST(zrndv_vc_resolve(node->inner, node_address(node, other), &vc));
	return &vc->peer;
}

static struct fake_link *make_link(struct zrndv_peer *peer, enum fake_style style)
{
	struct fake *fake = nic_for(peer->cm);
	struct fake_link *link = rig_alloc(sizeof(*link));

	link->link = (struct zrndv_link){
		.ops = &fake_ops,
		.nic = &fake->nic,
		.owner = peer,
		.transport = FAKE_TRANSPORT,
		.threshold = NODE_THRESHOLD,
		.rts_eager_len = style == FAKE_STREAM ? NODE_THRESHOLD : FAKE_SEGMENT + 1,
		.medium_max = style == FAKE_MEMORY ? FAKE_SEGMENT : 0,
		.segment = FAKE_SEGMENT,
		.can_get = style != FAKE_STREAM,
		.can_put = style != FAKE_STREAM,
		.mover = style == FAKE_RDMA ? ZRNDV_MOVER_GET : ZRNDV_MOVER_COPY,
	};
	link->style = style;
	link->room = FAKE_ROOM;
	TAILQ_INIT(&link->inbox);
	TAILQ_INIT(&link->works);
	TAILQ_INSERT_TAIL(&fake->links, link, entry);
	return link;
}

static struct fake_link *attach(struct node *node, const struct node *other, enum fake_style style)
{
	struct zrndv_peer *peer = peer_for(node, other);
	struct fake_link *link = make_link(peer, style);

	peer->bootstrap = peer->tx = &link->link;
	peer->id = other->inner->cm.id;
	zrndv_peer_enter(peer, ZRNDV_PEER_CONNECTED);
	peer->cm->callbacks->ready(peer);
	return link;
}

void fake_join(struct node *a, struct node *b, enum fake_style style)
{
	struct fake_link *of_a = attach(a, b, style), *of_b = attach(b, a, style);

	of_a->other = of_b;
	of_b->other = of_a;
}

struct fake_link *fake_add_rail(struct node *a, struct node *b, enum fake_style style)
{
	struct fake_link *of_a = make_link(peer_for(a, b), style),
			 *of_b = make_link(peer_for(b, a), style);
	uint8_t rail = 1;

	while (zrndv_peer_rail(peer_for(a, b), rail))
		rail++;
	of_a->other = of_b;
	of_b->other = of_a;
	of_a->link.rail = of_b->link.rail = rail;
	of_a->link.stages_watched = of_b->link.stages_watched = true;
	peer_for(a, b)->extra_rail[rail - 1] = &of_a->link;
	peer_for(b, a)->extra_rail[rail - 1] = &of_b->link;
	return of_a;
}

void fake_lose_rail(struct fake_link *link)
{
	struct zrndv_peer *peer = link->link.owner;

	peer->extra_rail[link->link.rail - 1] = NULL;
	zrndv_link_fail(&link->link, -FI_ETIMEDOUT, NULL);
	peer->cm->callbacks->rail_lost(peer, &link->link);
	fake_close(&link->link);
}

struct fake_link *fake_link(struct node *node, const struct node *other)
{
	struct zrndv_link *link = peer_for(node, other)->bootstrap;

	return link ? fake_link_of(link) : NULL;
}
