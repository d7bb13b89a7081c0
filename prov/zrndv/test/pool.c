/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The shared-memory NIC's pool of chunks (nic/shm/pool.c). Each link reads the ring that it writes,
 * so one thread plays both sides.
 */
#include <criterion/criterion.h>
#include <sys/mman.h>
#include <unistd.h>

#include "nic/shm/polling.h"

/* A link gets at most half of the free chunks, so it takes this many to empty the pool. */
enum { LINKS = 12 };

static struct zrndv_shm shm;
static struct zrndv_shm_link links[LINKS];
static size_t sent, delivered, damaged;

/* The deliver callback. Every byte of the payload must equal the first byte of the header. */
static int check_frame(struct zrndv_link *link, const void *header, size_t header_len,
		       const void *payload, size_t have, size_t len)
{
	const char *bytes = payload;

	delivered++;
	damaged += have && (*bytes != *(const char *)header || memcmp(bytes, bytes + 1, have - 1));
	return 0;
}

static void link_failed(struct zrndv_link *link)
{
}

static void set_up(void)
{
	static const struct zrndv_nic_callbacks callbacks = { .deliver = check_frame,
							      .failed = link_failed };
	static const struct zrndv_nic_env env = { .callbacks = &callbacks };
	static struct zrndv_ring rings[LINKS];

	shm.nic.env = &env;
	shm.arena_fd = memfd_create("arena", 0);
	cr_assert(!ftruncate(shm.arena_fd, sizeof(*shm.arena)));
	shm.arena =
		mmap(NULL, sizeof(*shm.arena), PROT_READ | PROT_WRITE, MAP_SHARED, shm.arena_fd, 0);
	cr_assert_neq(shm.arena, MAP_FAILED);
	TAILQ_INIT(&shm.blocked);
	zrndv_shm_pool_init(&shm.pool);
	for (size_t i = 0; i < LINKS; i++) {
		rings[i].notify_mode = ZRNDV_NOTIFY_NONE;
		rings[i].tail = ZRNDV_RING_START;
		links[i] = (struct zrndv_shm_link){ .link.nic = &shm.nic,
						    .tx = &rings[i],
						    .rx = &rings[i],
						    .peer_arena = shm.arena,
						    .head = ZRNDV_RING_START,
						    .tx_tail = ZRNDV_RING_START,
						    .rx_tail = ZRNDV_RING_START };
	}
}

TestSuite(pool, .init = set_up);

static bool send_frame(struct zrndv_shm_link *link, size_t len)
{
	static char bytes[ZRNDV_CHUNK_SIZE + 1];
	struct iovec iov = { bytes, len };
	uint64_t value = 1 + sent % 255;

	memset(bytes, (int)value, len);
	if (zrndv_shm_send(&link->link, &value, sizeof(value),
			   &(struct zrndv_span){ &iov, 1, 0, len }, 0, NULL) < 0)
		return false;
	sent++;
	return true;
}

/* Prefetching for writing may store to a line, so it must never touch one that is unread. */
Test(pool, prefetch_spares_all_that_is_unread)
{
	size_t times_empty = 0;
	unsigned int seed = 1;

	for (size_t round = 0; round < 100; round++) {
		for (size_t i = 0; i < LINKS; i++) {
			size_t most = round % 3 ? ZRNDV_CHUNK_SIZE + 1 : ZRNDV_SHM_INLINE_MAX;

			while (send_frame(&links[i], 1 + (size_t)rand_r(&seed) % most))
				zrndv_shm_idle(&shm.nic);
		}
		times_empty += !shm.pool.free_count;
		for (size_t i = 0; i < LINKS; i++)
			cr_assert(zrndv_shm_drain_ring(&links[i]));
	}
	cr_expect_gt(times_empty, 0);
	cr_expect_eq(delivered, sent);
	cr_expect_eq(damaged, 0);
}

Test(pool, a_payload_ends_within_its_shuttle)
{
	union zrndv_shm_prefix prefix = { .header_len = sizeof(uint64_t),
					  .len = ZRNDV_SHUTTLE_SIZE + 1,
					  .slot = ZRNDV_IN_SHUTTLE };

	cr_expect_not(zrndv_shm_consume_slow(&links[0], prefix));
	cr_expect_eq(links[0].link.err, -EPROTO);
	cr_expect_eq(delivered, 0);
}

Test(pool, a_payload_ends_within_its_chunk)
{
	union zrndv_shm_prefix prefix = { .header_len = sizeof(uint64_t),
					  .len = ZRNDV_SLOT_SIZE,
					  .slot = ZRNDV_SLOTS - 1 };

	cr_expect(zrndv_shm_consume_slow(&links[0], prefix));
	prefix.len++;
	cr_expect_not(zrndv_shm_consume_slow(&links[0], prefix));
	cr_expect_eq(links[0].link.err, -EPROTO);
	cr_expect_eq(delivered, 1);
}
