/* SPDX-License-Identifier: BSD-2-Clause */
/* The shared-memory ring (nic/shm/ring.h). The link reads the ring that it writes. */
#include <criterion/criterion.h>

#include "nic/shm/polling.h"

static size_t delivered;

static int count_frame(struct zrndv_link *link, const void *header, size_t header_len,
		       const void *payload, size_t have, size_t len)
{
	delivered++;
	return 0;
}

static void link_failed(struct zrndv_link *link)
{
	cr_assert_fail("the link failed: %s", link->why);
}

static const struct zrndv_nic_callbacks callbacks = { .deliver = count_frame,
						      .failed = link_failed };
static const struct zrndv_nic_env env = { .callbacks = &callbacks };
static struct zrndv_nic nic = { .env = &env };

/* Writes a frame in whose payload each line begins with the prefix expected there `laps` later. */
static void write_forgery(struct zrndv_shm_link *link, size_t len, uint32_t laps)
{
	enum { BEFORE = sizeof(union zrndv_shm_prefix) + sizeof(uint64_t) };
	static char bytes[ZRNDV_SHORT_MAX + ZRNDV_LINE];
	struct iovec iov = { bytes, len };

	for (size_t line = 1; line * ZRNDV_LINE < BEFORE + len; line++) {
		union zrndv_shm_prefix prefix = { { (uint16_t)(link->head + line +
							       laps * ZRNDV_RING_LINES),
						    sizeof(uint64_t), 0, ZRNDV_NO_SLOT } };

		memcpy(bytes + line * ZRNDV_LINE - BEFORE, &prefix, sizeof(prefix));
	}
	zrndv_shm_write_inline(link, &(uint64_t){ 0 }, sizeof(uint64_t),
			       (struct zrndv_span){ &iov, 1, 0, len });
}

Test(ring, old_payload_never_passes_for_a_frame)
{
	static struct zrndv_ring ring = { .tail = ZRNDV_RING_START,
					  .notify_mode = ZRNDV_NOTIFY_NONE };
	struct zrndv_shm_link link = { .link.nic = &nic,
				       .tx = &ring,
				       .rx = &ring,
				       .head = ZRNDV_RING_START,
				       .rx_tail = ZRNDV_RING_START };
	unsigned int seed = 1;

	/* The share of long frames changes every 4000 frames, from all to one in several laps. */
	for (size_t frame = 1; frame <= 400000; frame++) {
		bool is_long = !(rand_r(&seed) % (1 << frame / 4000 % 11));
		union zrndv_shm_prefix prefix;

		write_forgery(&link, is_long ? (size_t)rand_r(&seed) % ZRNDV_SHORT_MAX : 8,
			      1 + (uint32_t)rand_r(&seed) % 3);
		if (!zrndv_shm_peek(&link, &prefix) ||
		    !zrndv_shm_consume(&link, prefix, count_frame) ||
		    zrndv_shm_peek(&link, &prefix))
			break;
	}
	cr_assert_eq(delivered, 400000);
}

Test(ring, first_poll_after_idling_delivers_one_frame)
{
	static struct zrndv_ring ring = { .tail = ZRNDV_RING_START,
					  .notify_mode = ZRNDV_NOTIFY_NONE };
	static struct zrndv_arena arena;
	struct zrndv_shm_link link = {
		.tx = &ring, .rx = &ring, .head = ZRNDV_RING_START, .rx_tail = ZRNDV_RING_START
	};
	struct zrndv_shm shm = {
		.nic = nic, .arena = &arena, .polled_count = 1, .polled = { &link }
	};

	link.link.nic = &shm.nic;
	zrndv_shm_idle(&shm.nic);
	for (size_t frame = 0; frame < 2 * ZRNDV_SHM_READ_QUOTA; frame++)
		write_forgery(&link, 8, 1);
	cr_assert(zrndv_shm_poll(&shm.nic, count_frame));
	cr_expect_eq(delivered, 1);
	cr_assert(zrndv_shm_poll(&shm.nic, count_frame));
	cr_expect_eq(delivered, 1 + ZRNDV_SHM_READ_QUOTA);
}
