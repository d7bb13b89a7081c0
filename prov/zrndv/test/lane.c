/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Lanes, banks and promotion in the shared-memory NIC. One thread plays a hub and its peers, each
 * with a real NIC. Every frame has a number, from which its bytes follow, so each delivery checks
 * both order and content.
 */
#include <criterion/criterion.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/region_table.h"
#include "nic/shm/event.h"
#include "nic/shm/polling.h"

enum { PEERS_MAX = 600, LONG = 1 << 20, PERIOD = 251 };

/* One end of a link. */
struct end {
	struct zrndv_nic *nic;
	struct zrndv_link *link;
	struct zrndv_local_address address;
	int sock, fds[ZRNDV_LOCAL_FDS];
	uint64_t sent, delivered;
	struct end *other;
};

static const struct zrndv_local_ops *const ops = &zrndv_shm_transport.local;
static struct zrndv_params params = { .single_copy = ZRNDV_SINGLE_NONE };
static struct zrndv_stats stats;
static struct zrndv_nic *hub;
static struct end near[PEERS_MAX], far[PEERS_MAX]; /* the hub's ends, and the peers' */
static size_t peers;
static char pattern[LONG + PERIOD];
static bool refusing;

static int deliver(struct zrndv_link *link, const void *header, size_t header_len,
		   const void *payload, size_t have, size_t len)
{
	struct end *end = link->owner;

	if (refusing)
		return -FI_EAGAIN;
	if (*(const uint64_t *)header != end->delivered || have != len ||
	    memcmp(payload, pattern + end->delivered % PERIOD, len))
		cr_assert_fail("frame %zu is wrong", (size_t)end->delivered);
	end->delivered++;
	return 0;
}

static void link_failed(struct zrndv_link *link)
{
}

static struct zrndv_nic *open_nic(void)
{
	static const struct zrndv_nic_callbacks callbacks = { .deliver = deliver,
							      .failed = link_failed };
	static const struct zrndv_nic_env env = { &callbacks, &params, &stats, .sleeps = true };
	struct zrndv_nic *nic = zrndv_shm_transport.open(&env, NULL);

	cr_assert(nic);
	return nic;
}

static void create_end(struct end *end, struct zrndv_nic *nic, int sock, struct end *other)
{
	*end = (struct end){ .nic = nic, .sock = sock, .other = other };
	cr_assert(!ops->create_link(nic, sock, 0, &end->link, &end->address, end->fds));
	end->link->owner = end;
}

static void add_peer(struct zrndv_nic *nic)
{
	int socks[2];

	cr_assert(!socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, socks));
	create_end(&near[peers], hub, socks[0], &far[peers]);
	create_end(&far[peers], nic, socks[1], &near[peers]);
	peers++;
}

/* The ring's descriptor stays open, for ring_pages. */
static void accept_at(struct end *end)
{
	cr_assert(!ops->accept(end->link, &end->other->address, end->other->fds));
	close(end->other->fds[1]);
}

static void connect_up_to(size_t count)
{
	while (peers < count) {
		add_peer(open_nic());
		accept_at(&near[peers - 1]);
		accept_at(&far[peers - 1]);
	}
}

static void start(uint64_t rings, size_t count)
{
	for (size_t i = 0; i < sizeof(pattern); i++)
		pattern[i] = (char)(i % PERIOD);
	params.shm_rings = rings;
	hub = open_nic();
	connect_up_to(count);
}

static struct zrndv_shm_link *link_of(const struct end *end)
{
	return zrndv_shm_link_of(end->link);
}

static bool is_hot(const struct end *end)
{
	return link_of(end)->ring_state == ZRNDV_RING_IN_USE;
}

static size_t bytes_of(int fd)
{
	struct stat file;

	cr_assert(!fstat(fd, &file));
	return (size_t)file.st_blocks * 512;
}

static size_t ring_pages(const struct end *end)
{
	return bytes_of(end->fds[0]) / (size_t)getpagesize();
}

static uint64_t event(enum zrndv_shm_event which)
{
	return stats.nic_event[ZRNDV_SHM][which];
}

/* As the protocols do, it tries the inline send first. */
static bool send_frame(struct end *end, size_t len)
{
	uint64_t header[ZRNDV_HEADER_MAX / 8] = { end->sent };
	size_t header_len = end->sent % 7 ? 16 : 8 + end->sent / 7 % 64 * 8;
	struct iovec iov = { pattern + end->sent % PERIOD, len };
	struct zrndv_span span = { &iov, 1, 0, len };
	ssize_t taken = zrndv_shm_send_inline(end->link, header, header_len, &span, 0, NULL);

	if (taken < 0)
		taken = end->link->ops->send(end->link, header, header_len, &span, 0, NULL);
	if (taken < 0)
		return false;
	if (len <= ZRNDV_SHORT_MAX ? (size_t)taken != len : !taken)
		cr_assert_fail("it took %zd bytes of %zu", taken, len);
	end->sent++;
	return true;
}

static void fill(struct end *end, size_t len)
{
	while (send_frame(end, len))
		;
}

/* There is no tick, whose sweep would make up for a doorbell that was not rung. */
static void read_all(struct end *end)
{
	while (end->nic->ops->poll(end->nic))
		;
	if (end->delivered != end->other->sent)
		cr_assert_fail("%zu frames of %zu came", (size_t)end->delivered,
			       (size_t)end->other->sent);
}

static void pass(struct end *from, size_t len, size_t count)
{
	while (count--) {
		if (!send_frame(from, len))
			cr_assert_fail("a link that has been read has no room");
		read_all(from->other);
	}
}

static void tick(struct zrndv_nic *nic)
{
	static uint64_t now;

	nic->ops->tick(nic, now += ZRNDV_SEC);
}

static bool was_woken(const struct end *end)
{
	char byte;

	return read(end->sock, &byte, 1) == 1;
}

static int count_unread(struct end *end)
{
	struct zrndv_sent_frame frames[ZRNDV_RECALL_MAX];
	int count = zrndv_shm_list_unread(link_of(end), frames);

	for (int i = 0; i < count; i++) {
		uint64_t number = end->sent - (uint64_t)(count - i);

		if (*(uint64_t *)frames[i].header != number ||
		    memcmp(frames[i].payload, pattern + number % PERIOD, frames[i].len))
			cr_assert_fail("frame %zu is listed wrongly", (size_t)number);
	}
	return count;
}

Test(lane, order_holds_while_links_change_at_random)
{
	static const size_t limits[] = { 16, 300, ZRNDV_SHORT_MAX + 1, 40000 };
	unsigned int seed = 1;

	start(2, 5);
	for (size_t step = 0; step < 60000; step++) {
		struct end *end = &(rand_r(&seed) % 2 ? near : far)[(size_t)rand_r(&seed) % peers];
		int dice = rand_r(&seed) % 32;

		/* A tuner would try shuttles too seldom. */
		for (size_t i = 0; i < ZRNDV_SIZE_CLASSES; i++)
			link_of(end)->tuner[i].method = ZRNDV_COPY_SHUTTLE;
		refusing = dice == 6;
		if (dice == 0)
			zrndv_shm_promote(link_of(end));
		else if (dice == 1)
			zrndv_shm_demote(link_of(end));
		else if (dice == 2)
			tick(end->nic);
		else if (dice == 3 && count_unread(end) < (int)(end->sent - end->other->delivered))
			cr_assert_fail("an unread frame is not listed");
		else if (dice < 10)
			end->nic->ops->poll(end->nic);
		else
			send_frame(end, (size_t)rand_r(&seed) % limits[dice % 4]);
	}
	refusing = false;
	for (size_t i = 0; i < peers; i++) {
		read_all(&far[i]);
		read_all(&near[i]);
	}
	cr_expect_gt(event(ZRNDV_SHM_EV_DEMOTION), 500);
	cr_expect_gt(event(ZRNDV_SHM_EV_LANE_FRAME), 5000);
	cr_expect_gt(event(ZRNDV_SHM_EV_SHUTTLE), 500);
}

Test(lane, positions_wrap)
{
	start(0, 1);
	/* Only a ring's markers take these entries, which must not pass for frames 65536 later. */
	for (size_t i = 0; i < ZRNDV_LANE_ENTRIES; i++) {
		cr_assert(zrndv_shm_promote(link_of(near)) && zrndv_shm_demote(link_of(near)));
		read_all(far);
	}
	pass(near, 8, 70000);
	cr_expect_eq(event(ZRNDV_SHM_EV_LANE_FRAME), 70000);
}

Test(lane, an_even_all_to_all_earns_no_ring_but_a_busy_link_does)
{
	start(4, 40);
	tick(hub);
	for (size_t round = 0; round < 200; round++)
		for (size_t i = 0; i < peers; i++)
			pass(&near[i], 1000, 1);
	tick(hub);
	for (size_t i = 0; i < peers; i++)
		cr_expect_eq(ring_pages(&near[i]), 0);
	cr_expect_lt(bytes_of(zrndv_shm_of(hub)->arena_fd), ZRNDV_MIB);

	/* Each peer in turn is the busy one, and there are too few rings for all. */
	for (size_t i = 0; i < 10; i++) {
		pass(&near[i], 1000, 3000);
		cr_expect(is_hot(&near[i]));
		cr_expect_leq(zrndv_shm_of(hub)->hot_count, 4);
	}
	cr_expect_eq(zrndv_shm_of(hub)->pool.size, ZRNDV_CHUNKS / 4);
}

Test(lane, a_ring_keeps_its_pages_until_its_reader_has_left)
{
	start(1, 1);
	pass(near, LONG, 1);
	fill(near, LONG);
	add_peer(open_nic());
	tick(hub);
	tick(hub);
	cr_assert(!is_hot(near));
	cr_expect_gt(ring_pages(near), 0);
	cr_expect_geq(bytes_of(zrndv_shm_of(hub)->arena_fd), 4 * ZRNDV_MIB);
	read_all(far);
	tick(hub);
	cr_expect_eq(ring_pages(near), 0);
	cr_expect_lt(bytes_of(zrndv_shm_of(hub)->arena_fd), ZRNDV_MIB);
}

Test(lane, a_word_in_the_ring_outlasts_a_demotion)
{
	int word;

	start(1, 1);
	word = zrndv_word_alloc(link_of(near), false);
	*zrndv_word_ours(link_of(near), word) = 5;
	cr_assert(zrndv_shm_demote(link_of(near)));
	read_all(far);
	tick(hub);
	cr_expect_eq(zrndv_word_load_peers(link_of(far), word), 5);
	zrndv_word_free(link_of(near), word);
	word = zrndv_word_alloc(link_of(near), false);
	*zrndv_word_ours(link_of(near), word) = 9;
	cr_expect_eq(zrndv_word_load_peers(link_of(far), word), 9);
	cr_expect_eq(ring_pages(near), 0);
	cr_expect_lt(zrndv_word_alloc(link_of(near), true), ZRNDV_ACCESS_WORDS);
}

/* It has enough links to use a later bank too. To save descriptors, the peers share one NIC. */
Test(lane, stopped_peers_starve_nobody)
{
	struct zrndv_nic *others;

	start(0, 0);
	others = open_nic();
	while (peers < PEERS_MAX) {
		struct end *ends[] = { &near[peers], &far[peers] };

		add_peer(others);
		for (size_t i = 0; i < 2; i++)
			accept_at(ends[i]);
		for (size_t i = 0; i < 2; i++) {
			ops->move_socket(ends[i]->link, -1);
			close(ends[i]->sock);
			close(ends[i]->fds[0]);
		}
	}
	for (size_t i = 0; i < peers; i++) {
		fill(&near[i], i % 2 ? LONG : ZRNDV_SHORT_MAX);
		cr_assert_gt(near[i].sent, 0, "link %zu has to wait for others", i);
	}
	cr_expect_gt(event(ZRNDV_SHM_EV_PROMOTION), 0);
	for (size_t i = 0; i < peers; i++)
		read_all(&far[i]);

	/* The rings that were forced on it go again. */
	pass(near, 8, 3000);
	cr_expect_eq(zrndv_shm_of(hub)->hot_count, 0);
}

Test(lane, long_payloads_to_stopped_peers_take_no_ring)
{
	start(0, 127);
	for (size_t i = 0; i < peers; i++)
		fill(&near[i], LONG);
	cr_expect_eq(event(ZRNDV_SHM_EV_PROMOTION), 0);
	for (size_t i = 0; i < peers; i++) {
		cr_expect_gt(near[i].sent, 0);
		read_all(&far[i]);
	}
}

/* The two peers share a bank. */
Test(lane, long_payloads_leave_room_for_small_frames)
{
	start(0, ZRNDV_FIRST_BANKS + 1);
	fill(near, LONG);
	for (size_t i = 0; i < 20; i++)
		cr_assert(send_frame(near, 8) && send_frame(&near[ZRNDV_FIRST_BANKS], 8));
	read_all(far);
	read_all(&far[ZRNDV_FIRST_BANKS]);
}

Test(lane, a_closed_link_keeps_its_frames_until_the_peer_lets_go)
{
	start(0, 1);
	fill(near, 3000);
	hub->ops->finish(near->link);
	hub->ops->close(near->link);
	tick(hub);
	connect_up_to(6);
	for (size_t i = 1; i < peers; i++) {
		cr_expect_neq(link_of(&near[i])->number, 0);
		pass(&near[i], LONG, 50);
	}
	cr_assert(far->nic->ops->drain(far->link));
	cr_expect_eq(far->delivered, near->sent);
	cr_expect(far->link->goodbye);

	far->nic->ops->close(far->link);
	tick(hub);
	connect_up_to(7);
	cr_expect_eq(link_of(&near[6])->number, 0);
	pass(&near[6], LONG, 50);
}

Test(lane, a_drain_follows_both_markers)
{
	start(0, 1);
	cr_assert(send_frame(near, 100) && zrndv_shm_promote(link_of(near)));
	cr_assert(send_frame(near, LONG) && zrndv_shm_demote(link_of(near)));
	fill(near, 8);
	refusing = true;
	cr_expect_not(far->nic->ops->drain(far->link));
	refusing = false;
	cr_expect(far->nic->ops->drain(far->link));
	cr_expect_eq(far->delivered, near->sent);
}

static int resent(struct zrndv_link *to, const void *header, size_t header_len, const void *payload,
		  size_t len)
{
	return deliver(to, header, header_len, payload, len, len);
}

static void send_unaccepted(void)
{
	start(0, 0);
	add_peer(open_nic());
	cr_assert(send_frame(near, 100) && send_frame(near, LONG) &&
		  zrndv_shm_promote(link_of(near)));
	cr_assert(send_frame(near, 100) && send_frame(near, LONG));
	cr_assert_not(zrndv_shm_demote(link_of(near)));
	/* An accept fails, as it would for want of memory. */
	cr_assert(ops->accept(far->link, &near->address, (int[]){ -1, -1 }));
}

Test(lane, unaccepted_frames_are_resent_and_then_not_salvaged)
{
	send_unaccepted();
	cr_expect(!ops->resend(near->link, resent, far->link));
	cr_expect(ops->salvage(far->link, near->fds));
	cr_expect_eq(far->delivered, 4);
}

Test(lane, unaccepted_frames_are_salvaged)
{
	send_unaccepted();
	hub->ops->close(near->link);
	hub->ops->destroy(hub);
	cr_expect(ops->salvage(far->link, near->fds));
	cr_expect_eq(far->delivered, 4);
}

Test(lane, lent_cells_are_kept_for_a_peer_that_salvages)
{
	char ring[64];

	/* The next link shares the first one's bank. */
	start(0, ZRNDV_FIRST_BANKS);
	add_peer(open_nic());
	struct end *lender = &near[peers - 1], *borrower = lender->other;

	/* A loan has no lock, and a ring that is open only for reading cannot be mapped. */
	cr_assert(!fcntl(lender->fds[1], F_OFD_SETLK, &(struct flock){ .l_type = F_UNLCK }));
	snprintf(ring, sizeof(ring), "/proc/self/fd/%d", lender->fds[0]);
	lender->fds[0] = open(ring, O_RDONLY);
	cr_assert(send_frame(lender, 100));
	cr_assert_eq(ops->accept(borrower->link, &lender->address, lender->fds), -EACCES);
	hub->ops->close(lender->link);
	near->sent = 1;
	cr_assert(send_frame(near, 100));
	cr_expect(ops->salvage(borrower->link, lender->fds));
	cr_expect_eq(borrower->delivered, 1);
}

/* As without /proc. The link has sent nothing and is not accepted, so its lane is free at once. */
static void close_without_lease(void)
{
	start(0, 0);
	add_peer(open_nic());
	link_of(near)->lease = false;
	hub->ops->close(near->link);
}

static void reuse_the_lane(void)
{
	connect_up_to(2);
	cr_assert_eq(link_of(&near[1])->number, 0);
	cr_assert(send_frame(&near[1], 100));
}

Test(lane, a_late_peer_does_not_read_a_lane_that_was_reused)
{
	close_without_lease();
	reuse_the_lane();
	accept_at(far);
	cr_expect(far->nic->ops->drain(far->link));
	cr_expect_eq(far->delivered, 0);
}

Test(lane, a_late_peer_does_not_read_a_lane_that_is_then_reused)
{
	close_without_lease();
	accept_at(far);
	reuse_the_lane();
	cr_expect(far->nic->ops->drain(far->link));
	cr_expect_eq(far->delivered, 0);
}

Test(lane, a_late_peer_leaves_the_words_of_a_reused_lane_alone)
{
	close_without_lease();
	reuse_the_lane();
	link_of(&near[1])->words->hold = 2;
	accept_at(far);
	far->nic->ops->publish(far->link, &(struct zrndv_region_table){ 0 }, 0, &far->delivered);
	cr_expect_eq(link_of(&near[1])->words->hold, 2);
}

Test(lane, a_late_peer_does_not_salvage_a_lane_that_was_reused)
{
	close_without_lease();
	reuse_the_lane();
	cr_assert(ops->accept(far->link, &near->address, (int[]){ -1, -1 }));
	cr_expect(ops->salvage(far->link, near->fds));
	cr_expect_eq(far->delivered, 0);
}

Test(lane, sleepers_are_woken)
{
	uint64_t wake_at = ZRNDV_NEVER;

	start(0, 0);
	add_peer(open_nic());
	accept_at(far);
	cr_assert(far->nic->ops->arm(far->nic, &wake_at) && send_frame(near, 8));
	cr_expect(was_woken(far), "by a writer that has yet to map the doorbell");
	ops->wake(far->link);
	read_all(far);

	accept_at(near);
	for (int round = 0; round < 3; round++) {
		cr_assert(far->nic->ops->arm(far->nic, &wake_at));
		fill(near, round ? LONG : 8);
		cr_expect(was_woken(far) && !was_woken(far));
		cr_assert(hub->ops->arm(hub, &wake_at));
		read_all(far);
		cr_expect(was_woken(near) && !was_woken(near));
	}
	cr_expect_eq(wake_at, ZRNDV_NEVER);
}

Test(lane, a_frame_lies_within_the_cells)
{
	enum { LAST = ZRNDV_BANK_CELLS - 1, ROOM = ZRNDV_CELL_SIZE - 8 };
	static const union zrndv_shm_prefix bad[] = {
		{ { ZRNDV_LANE_START, 8, ROOM + 1, LAST } },
		{ { ZRNDV_LANE_START, 8, ROOM + 1, ZRNDV_BANK_CELLS + LAST } },
		{ { ZRNDV_LANE_START, 8, 0, (ZRNDV_FIRST_BANKS + 1) * ZRNDV_BANK_CELLS } },
		{ { ZRNDV_LANE_START, 8, ZRNDV_CHUNK_SIZE + 1, 0 } },
		{ { ZRNDV_LANE_START, 0, 0, 0 } },
		{ { ZRNDV_LANE_START, 12, 0, 0 } },
	};

	start(0, ZRNDV_COUNT(bad));
	cr_expect(zrndv_lane_frame_is_valid((union zrndv_shm_prefix){ { 0, 8, ROOM, LAST } }));
	for (size_t i = 0; i < peers; i++) {
		link_of(&near[i])->lane->entry[0] = bad[i].word;
		cr_expect(far[i].nic->ops->drain(far[i].link));
		cr_expect_eq(far[i].link->err, -EPROTO);
	}
}

Test(lane, a_false_tail_frees_nothing)
{
	start(0, 1);
	fill(near, 8);
	link_of(far)->lane->tail = link_of(near)->lane_head + 1;
	cr_expect_not(send_frame(near, 8));
	link_of(far)->lane->tail = ZRNDV_LANE_START - 1;
	cr_expect_not(send_frame(near, 8));
	read_all(far);
}

/* The kernel's read fails where a store would crash. */
Test(lane, a_peer_cannot_write_what_others_read)
{
	start(0, 1);
	cr_assert_eq(write(near->sock, "", 1), 1);
	cr_expect(read(far->sock, link_of(far)->peer_bank->lane, 1) < 0 && errno == EFAULT);
	cr_assert_eq(write(near->sock, "", 1), 1);
	cr_expect(read(far->sock, link_of(far)->peer_arena->bank, 1) < 0 && errno == EFAULT);
}
