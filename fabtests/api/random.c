/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Seeded random traffic against a model of matching.
 *
 * All ranks draw the same steps and keep the same two lists, so each knows which message
 * must end in which receive. Rank 0 receives. Order between senders is fixed by a step
 * that waits until everything sent has arrived, which comes before a change of sender.
 */
#include <string.h>

#include "harness/xfer.h"

enum { QUEUE_MAX = 48, PAIRS_MAX = 32, SENDERS = 2, TAG_BITS = 0x83, MARKER = 0x100 };

struct queue {
	struct xfer *item[QUEUE_MAX];
	size_t count;
};

struct model {
	struct ft_node *node;
	uint64_t random;
	struct queue posted, unexpected; /* oldest first */
	struct queue sends, recvs;	 /* matched in pairs, and not yet checked */
	int sender;			 /* whose messages may be on their way, or 0 */
};

static uint64_t draw(struct model *m, uint64_t limit)
{
	return ft_below(&m->random, limit);
}

static size_t draw_size(struct model *m)
{
	static const size_t limits[] = { 1, 64, 64, 300, 300, 5000, 5000, 20000, 70000 };

	return draw(m,
		    draw(m, 40) ? limits[draw(m, FT_COUNT(limits))] : ft_scale(LARGE, LARGE / 8));
}

/* Tags have a few bits in use, at both ends of the word. */
static uint64_t draw_tag(struct model *m)
{
	uint64_t bits = draw(m, TAG_BITS + 1) & TAG_BITS;

	return (bits & 3) | bits >> 7 << 63;
}

static bool fits(const struct xfer *send, const struct xfer *recv)
{
	return send->tagged == recv->tagged &&
	       (!recv->directed || recv->from == send->from || ft_ranks == 1) &&
	       (!send->tagged || !((send->tag ^ recv->tag) & ~recv->ignore));
}

static struct xfer *take(struct queue *queue, size_t i)
{
	struct xfer *xfer = queue->item[i];

	memmove(&queue->item[i], &queue->item[i + 1], (--queue->count - i) * sizeof(xfer));
	return xfer;
}

static void append(struct queue *queue, struct xfer *xfer)
{
	queue->item[queue->count++] = xfer;
}

static size_t oldest_message(const struct model *m, const struct xfer *recv)
{
	size_t i = 0;

	while (i < m->unexpected.count && !fits(m->unexpected.item[i], recv))
		i++;
	return i;
}

static void pair(struct model *m, struct xfer *send, struct xfer *recv)
{
	append(&m->sends, send);
	append(&m->recvs, recv);
}

/* A marker that no other receive fits follows the sender's messages, and is waited for. */
static void settle(struct model *m)
{
	if (m->sender) {
		struct xfer *marker = TSEND(m->node, .from = m->sender, .tag = MARKER);

		DELIVERED(marker, TRECV(m->node, .from = m->sender, .tag = MARKER));
		ft_barrier();
	}
	m->sender = 0;
}

static void check_pairs(struct model *m)
{
	while (m->sends.count)
		DELIVERED(take(&m->sends, 0), take(&m->recvs, 0));
}

static void post_send(struct model *m, struct xfer plan)
{
	static const uint64_t levels[] = { 0, FI_REMOTE_CQ_DATA, FI_TRANSMIT_COMPLETE,
					   FI_DELIVERY_COMPLETE, FI_MATCH_COMPLETE };
	struct xfer *send;

	if (m->sender != plan.from)
		settle(m);
	m->sender = plan.from;
	plan.len = draw_size(m);
	plan.form = draw(m, plan.len > INJECT_SIZE ? INJECT : FORMS);
	plan.data = ft_random(&m->random);
	if (plan.form == VECTOR || plan.form == MESSAGE)
		plan.pieces = 1 + draw(m, FT_IOV_MAX);
	if (plan.form == MESSAGE)
		plan.flags = levels[draw(m, FT_COUNT(levels))];
	send = FT_AT(xfer_post(xfer_new(m->node, &plan)));
	for (size_t i = 0; i < m->posted.count; i++) {
		if (fits(send, m->posted.item[i])) {
			pair(m, send, take(&m->posted, i));
			return;
		}
	}
	append(&m->unexpected, send);
}

static void post_recv(struct model *m, struct xfer plan)
{
	size_t i = oldest_message(m, &plan);
	bool found = i < m->unexpected.count;
	struct xfer *recv;

	plan.kind = XFER_RECV;
	plan.len = draw_size(m);
	if (draw(m, 4))
		plan.len += found ? m->unexpected.item[i]->len : 70000;
	plan.form = draw(m, WITH_DATA);
	if (plan.form != PLAIN)
		plan.pieces = 1 + draw(m, FT_IOV_MAX);
	recv = FT_AT(xfer_post(xfer_new(m->node, &plan)));
	if (found)
		pair(m, take(&m->unexpected, i), recv);
	else
		append(&m->posted, recv);
}

static void peek(struct model *m, struct xfer plan)
{
	bool discard = draw(m, 2);
	struct xfer *look;
	size_t i;

	settle(m);
	plan.kind = XFER_RECV;
	plan.tagged = true;
	plan.flags = FI_PEEK | (discard ? FI_DISCARD : 0);
	look = FT_AT(xfer_post(xfer_new(m->node, &plan)));
	i = oldest_message(m, look);
	if (look->mine)
		ft_failed(&look->op, i < m->unexpected.count ? 0 : FI_ENOMSG);
	if (look->mine && i < m->unexpected.count) {
		FT_EQ(look->op.entry.len, m->unexpected.item[i]->len);
		FT_EQ(look->op.entry.tag, m->unexpected.item[i]->tag);
	}
	xfer_free(look);
	if (discard && i < m->unexpected.count)
		DONE(take(&m->unexpected, i));
	ft_barrier();
}

static void cancel(struct model *m)
{
	struct xfer *recv = take(&m->posted, draw(m, m->posted.count));

	if (recv->mine)
		FT_OK(fi_cancel(&m->node->ep->fid, &recv->op));
	FAILED(recv, FI_ECANCELED);
	ft_barrier();
}

static void take_oldest_message(struct model *m)
{
	const struct xfer *send = m->unexpected.item[0];

	post_recv(m, (struct xfer){ .from = send->from, .tagged = send->tagged, .tag = send->tag });
}

static void step(struct model *m)
{
	struct xfer plan = { .from = m->sender };
	uint64_t choice = draw(m, 100);

	if (!plan.from || choice >= 45 || !draw(m, 8))
		plan.from = 1 + (int)draw(m, SENDERS);
	plan.tagged = draw(m, 5);
	plan.tag = draw_tag(m);
	if (choice >= 45) {
		plan.directed = draw(m, 2);
		plan.ignore = draw(m, 2) ? draw_tag(m) : 0;
		/* Bits that no tag has make many masks of the same meaning. */
		plan.ignore |= draw(m, 4) ? 0 : draw(m, 64) << 20;
	}
	if (m->sends.count == PAIRS_MAX || choice == 99)
		check_pairs(m);
	else if (m->unexpected.count == QUEUE_MAX)
		take_oldest_message(m);
	else if (m->posted.count == QUEUE_MAX || (choice >= 96 && m->posted.count))
		cancel(m);
	else if (choice < 45)
		post_send(m, plan);
	else if (choice < 90)
		post_recv(m, plan);
	else
		peek(m, plan);
}

FT_TEST(random, matching, .on = FT_ANY, .ranks = 1 + SENDERS)
{
	struct model m = { .node = ft_start(NULL), .random = ft_opt.seed };

	for (size_t i = 0; i < ft_scale(12000, 1500); i++) {
		ft_case("step %zu of seed %llu", i, (unsigned long long)ft_opt.seed);
		step(&m);
	}
	check_pairs(&m);
	while (m.unexpected.count) {
		take_oldest_message(&m);
		check_pairs(&m);
	}
	while (m.posted.count)
		cancel(&m);
	FT_TRUE(STAILQ_EMPTY(&m.node->unclaimed));
	ft_expect_path(m.node, NULL);
}

/* Each rank keeps a copy of what the other's region must hold, with many operations in flight. */
FT_TEST(random, rma, .on = FT_ANY)
{
	enum { SLOTS = 12 };
	struct model m = { .node = ft_start(NULL), .random = ft_opt.seed + ft_rank };
	struct {
		struct xfer *busy;
		size_t len, offset;
		uint64_t seed;
	} slots[SLOTS] = { 0 };

	xfer_window(m.node, SLOTS * (size_t)(LARGE + 64));
	for (size_t i = 0; i < ft_scale(3000, 400) + SLOTS; i++) {
		bool last = i >= ft_scale(3000, 400);
		size_t at = last ? i % SLOTS : draw(&m, SLOTS);
		typeof(slots[0]) *slot = &slots[at];
		bool written = slot->busy && slot->busy->kind == XFER_WRITE;

		ft_case("step %zu of seed %llu", i, (unsigned long long)ft_opt.seed);
		if (written)
			DONE(slot->busy);
		else if (slot->busy)
			READ_AS(slot->busy, slot->seed);
		if (last)
			continue;
		if (!written) {
			slot->len = draw_size(&m);
			slot->offset = at * (LARGE + 64) + draw(&m, 64);
			slot->seed = 1 + i;
		}
		slot->busy = FT_AT(xfer_post(XFER(
			m.node, written ? XFER_READ : XFER_WRITE, .from = ft_rank, .len = slot->len,
			.offset = slot->offset, .key = KEY, .seed = slot->seed,
			.pieces = 1 + draw(&m, FT_IOV_MAX), .form = MESSAGE,
			.flags = (written ? 0 : FI_DELIVERY_COMPLETE) |
				 (draw(&m, 20) ? 0 : FI_FENCE))));
	}
	ft_expect_path(m.node, NULL);
}
