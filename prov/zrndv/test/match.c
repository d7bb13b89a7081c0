/* SPDX-License-Identifier: BSD-2-Clause */
/* The posted and unexpected queues, with their indexes, against a plain array searched in order. */
#include <criterion/criterion.h>

#include "core/match.h"
#include "rig/rig.h"

enum { SOURCES = 4, MODEL_MAX = 400, STEPS = 24000, PHASE_STEPS = 2000 };

TestSuite(match, .init = rig_watchdog);

/* A receive, or a message, which has a source and no ignored bits. */
struct item {
	struct zrndv_vc *vc;
	uint64_t tag, ignore;
	void *real; /* its counterpart in the queue under test */
};

static struct zrndv_vc vcs[SOURCES];
static struct item model[MODEL_MAX];
static size_t count, hits;
static uint64_t state;
static bool many_masks;

static uint64_t below(uint64_t limit)
{
	return (uint64_t)((unsigned __int128)rig_random(&state) * limit >> 64);
}

static struct item any_message(void)
{
	return (struct item){ &vcs[below(SOURCES)], below(16) << 60 | below(4) << 30 | below(8), 0,
			      NULL };
}

/* There are more classes than the queue has indexes for. */
static struct item any_receive(void)
{
	static const uint64_t masks[] = {
		0, 0, 0, 0, 1, 7, 3U << 30, 3ULL << 62, 0xf00000000000000f
	};
	struct item item = any_message();

	item.ignore = below(500) ? masks[below(ZRNDV_COUNT(masks))] : UINT64_MAX;
	if (many_masks && below(2))
		item.ignore =
			below(2) ? below(8) | below(4) << 30 | below(16) << 40 : below(16) << 60;
	item.vc = below(2) ? item.vc : NULL;
	return item;
}

static bool takes(struct item receive, struct item message)
{
	return (receive.tag | receive.ignore) == (message.tag | receive.ignore) &&
	       (!receive.vc || receive.vc->peer.canonical == message.vc->peer.canonical);
}

static void *take_out(size_t i)
{
	void *real = model[i].real;

	memmove(&model[i], &model[i + 1], (--count - i) * sizeof(*model));
	return real;
}

/* The queue fills and empties by turns, so that its tables grow, close gaps and go. */
static bool adds(size_t step)
{
	return count < MODEL_MAX && below(100) < (step / PHASE_STEPS % 2 ? 10 : 60);
}

/*
 * Plans allocation failures, and now and then makes the second source an alias of the first, or
 * ends that. Returns true if it has changed the alias, after which indexes must be dropped.
 */
static bool disturb(size_t step, bool short_of_memory)
{
	if (!step)
		for (size_t i = 0; i < SOURCES; i++)
			vcs[i].peer.canonical = &vcs[i].peer;
	if (short_of_memory && !below(4))
		fault_plan(FAULT_MEMORY, below(3), 1);
	if (below(1000))
		return false;
	vcs[1].peer.canonical = &vcs[below(2)].peer;
	return true;
}

static void post(struct zrndv_posted_queue *posted)
{
	struct zrndv_request *request = rig_alloc(sizeof(*request));
	struct item item = any_receive();

	request->recv.from = item.vc;
	request->recv.tag = item.tag;
	request->recv.ignore = item.ignore;
	zrndv_posted_add(posted, item.real = request);
	model[count++] = item;
}

static void unpost(struct zrndv_posted_queue *posted, size_t i)
{
	zrndv_posted_remove(posted, model[i].real);
	free(take_out(i));
}

static void try_posted(bool short_of_memory)
{
	struct zrndv_posted_queue posted;
	size_t most_indexed = 0, merged = 0;

	zrndv_posted_init(&posted);
	for (size_t step = 0; step < STEPS; step++) {
		struct item message = any_message();
		size_t i = 0;

		if (disturb(step, short_of_memory))
			zrndv_posted_drop_index(&posted);
		if (adds(step)) {
			post(&posted);
			continue;
		}
		while (i < count && !takes(model[i], message))
			i++;
		CHECK(zrndv_posted_find(&posted, message.vc, message.tag) ==
			      (i < count ? model[i].real : NULL),
		      "step %zu should find receive %zu of %zu", step, i, count);
		merged += posted.merging == ZRNDV_CLASSES_MERGED;
		most_indexed = zrndv_max(most_indexed, posted.indexed);
		hits += i < count;
		if (i < count || (count && !below(3)))
			unpost(&posted, i < count ? i : below(count));
	}
	cr_assert(hits > 1000 && most_indexed > 200, "%zu hits, %zu indexed", hits, most_indexed);
	cr_assert_eq(merged > 0, many_masks);
	while (count)
		unpost(&posted, 0);
	zrndv_posted_drop_index(&posted);
}

static void arrive(struct zrndv_unexpected_queue *queue)
{
	struct zrndv_unexpected *message = rig_alloc(sizeof(*message));
	struct item item = any_message();

	message->vc = item.vc;
	message->tag = item.tag;
	if (zrndv_unexpected_queue_add(queue, item.real = message))
		free(message);
	else
		model[count++] = item;
}

static void leave(struct zrndv_unexpected_queue *queue, size_t i)
{
	zrndv_unexpected_queue_remove(queue, model[i].real);
	free(take_out(i));
}

static void try_unexpected(bool short_of_memory)
{
	struct zrndv_unexpected_queue queue = { 0 };
	size_t by_trie = 0;

	for (size_t step = 0; step < STEPS; step++) {
		struct item receive = any_receive();
		size_t i = 0;

		if (disturb(step, short_of_memory))
			zrndv_unexpected_queue_drop_indexes(&queue);
		if (adds(step)) {
			arrive(&queue);
			continue;
		}
		while (i < count && !takes(receive, model[i]))
			i++;
		CHECK(zrndv_unexpected_queue_find(&queue, receive.vc, receive.tag,
						  receive.ignore) ==
			      (i < count ? model[i].real : NULL),
		      "step %zu should find message %zu of %zu", step, i, count);
		by_trie += queue.trie && queue.hash_count == ZRNDV_UNEXPECTED_HASHES_MAX;
		hits += i < count;
		/* A peek leaves the message where it is. */
		if (count && below(i < count ? 8 : 2))
			leave(&queue, i < count ? i : below(count));
		CHECK(queue.live == count, "%zu messages live, of %zu", queue.live, count);
	}
	cr_assert(hits > 1000 && by_trie > 1000);
	while (count)
		leave(&queue, 0);
	zrndv_unexpected_queue_free(&queue);
}

Test(match, posted_receives)
{
	try_posted(false);
}

Test(match, posted_receives_with_memory_short)
{
	try_posted(true);
	cr_assert_gt(fault_count(FAULT_MEMORY), 20);
}

Test(match, unexpected_messages)
{
	try_unexpected(false);
}

Test(match, unexpected_messages_with_memory_short)
{
	try_unexpected(true);
	cr_assert_gt(fault_count(FAULT_MEMORY), 20);
}

Test(match, posted_receives_with_many_masks)
{
	many_masks = true;
	try_posted(true);
}

Test(match, unexpected_messages_with_many_masks)
{
	many_masks = true;
	try_unexpected(true);
}

/*
 * In the deep queues below, message i has i in 16 bits of its tag, from bit `number_at`, and noise
 * in 16 others. Its receive has the ignore mask with the number i % `masks`.
 */
enum { DEEP = 20000, STEPS_EACH = 600 };

static const struct layout {
	unsigned int masks, number_at, noise_at;
	bool ignores_the_number; /* one bit of it; the noise still tells the two messages apart */
} layouts[] = { { 9, 16, 0, false },	{ 9, 0, 40, false },	{ 100, 16, 0, false },
		{ DEEP, 0, 40, false }, { DEEP, 40, 3, false }, { 16, 8, 40, true },
		{ 64, 8, 40, true } };

static struct item deep_receive(const struct layout *layout, uint64_t i)
{
	uint64_t which = i % layout->masks, noise = (i * 40503 & 0xffff) << layout->noise_at;
	struct item item = { i % 3 ? NULL : &vcs[0], i << layout->number_at | noise, 0, NULL };

	item.ignore = ((which + 1) * 25173 & 0xffff) << layout->noise_at;
	if (layout->ignores_the_number)
		item.ignore = which / 16 << 60 | UINT64_C(1) << (layout->number_at + which % 16);
	return item;
}

Test(match, unexpected_messages_take_linear_time_and_memory_for_any_masks)
{
	struct zrndv_unexpected *messages = rig_alloc(DEEP * sizeof(*messages));

	vcs[0].peer.canonical = &vcs[0].peer;
	for (const struct layout *layout = layouts; layout < layouts + ZRNDV_COUNT(layouts);
	     layout++) {
		struct zrndv_unexpected_queue queue = { 0 };

		for (size_t i = 0; i < DEEP; i++) {
			messages[i].vc = &vcs[0];
			messages[i].tag = deep_receive(layout, i).tag;
			MUST(zrndv_unexpected_queue_add(&queue, &messages[i]));
		}
		for (size_t i = DEEP; i--;) {
			struct item item = deep_receive(layout, i);

			CHECK(zrndv_unexpected_queue_find(&queue, item.vc, item.tag, item.ignore) ==
				      &messages[i],
			      "message %zu was not found", i);
			CHECK(queue.capacity <= 2 * queue.live + 256, "%u slots for %zu messages",
			      queue.capacity, queue.live);
			zrndv_unexpected_queue_remove(&queue, &messages[i]);
		}
		cr_log_info("%u masks: %zu steps each", layout->masks, (size_t)queue.steps / DEEP);
		cr_expect_lt(queue.steps / DEEP, STEPS_EACH);
		zrndv_unexpected_queue_free(&queue);
	}
	free(messages);
}

Test(match, posted_receives_take_linear_time_for_any_masks)
{
	struct zrndv_request *receives = rig_alloc(DEEP * sizeof(*receives));

	vcs[0].peer.canonical = &vcs[0].peer;
	for (const struct layout *layout = layouts; layout < layouts + ZRNDV_COUNT(layouts);
	     layout++) {
		struct zrndv_posted_queue posted;

		zrndv_posted_init(&posted);
		for (size_t i = 0; i < DEEP; i++) {
			struct item item = deep_receive(layout, i);

			receives[i].recv.from = item.vc;
			receives[i].recv.tag = item.tag;
			receives[i].recv.ignore = item.ignore;
			zrndv_posted_add(&posted, &receives[i]);
		}
		for (size_t i = DEEP; i--;) {
			CHECK(zrndv_posted_find(&posted, &vcs[0], receives[i].recv.tag) ==
				      &receives[i],
			      "receive %zu was not found", i);
			zrndv_posted_remove(&posted, &receives[i]);
		}
		cr_log_info("%u masks: %zu steps each", layout->masks, (size_t)posted.steps / DEEP);
		cr_expect_lt(posted.steps / DEEP, STEPS_EACH);
		cr_expect_null(posted.bucket, "an empty queue has kept its large table");
	}
	free(receives);
}

/* MPI libraries count in every part of a tag. A poor hash would make matching quadratic. */
Test(match, hash_spreads_a_count_in_any_bits)
{
	for (int shift = 0; shift <= 52; shift++) {
		unsigned int load[4096] = { 0 };

		for (uint64_t i = 0; i < ZRNDV_COUNT(load); i++)
			CHECK(++load[zrndv_match_hash(0, NULL, i << shift) % ZRNDV_COUNT(load)] <
				      16,
			      "a count from bit %d crowds one bucket", shift);
	}
}
