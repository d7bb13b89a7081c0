/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Which links are hot, and so send by their rings; and moving a link between its ring and its lane.
 *
 * A ring is the faster, but one for each pair of ranks would grow with the square of their number.
 * So a NIC has at most FI_ZRNDV_SHM_RINGS in use. While it has no more links than that, all are
 * hot. Beyond that a ring must be earned, by carrying a good share of the NIC's traffic. The writer
 * decides alone, and the reader follows when it comes to the marker:
 *
 *	        a marker in the lane            a marker in the ring
 *	UNUSED  ------------------->  IN_USE  ----------------------->  LEFT
 *	   ^                                                             |
 *	   `------- the peer has passed that marker: free the pages -----'
 *
 * fabtests/fault/model/promotion.pml checks that no frame is lost or reordered on the way.
 */
#include "nic/shm/event.h"
#include "nic/shm/ring.h"

/*
 * A cold link scores 1 for each message, and 1 for each SCORE_BYTES. An epoch ends when the cold
 * links have scored EPOCH in all, and their scores then start afresh. So no clock is needed, and an
 * even all-to-all earns no rings however long it lasts. A ring is kept while its head moves by KEEP
 * lines in each epoch.
 */
enum { SCORE_BYTES = 65536, EARN = 64, EPOCH = 16 * EARN, KEEP = EARN / 4 };

/*
 * Eager bytes behind an RTS would crowd a cold link's bank. Nor are they sent at first contact,
 * when we cannot tell yet whether the node is full, and they would only fill the pool and the
 * peer's heap. Only a ring can take a medium message, so those have the same condition.
 */
void zrndv_promotion_set_lengths(struct zrndv_shm_link *link)
{
	link->link.rts_eager_len = link->link.medium_max =
		link->ring_state == ZRNDV_RING_IN_USE && link->rx ? ZRNDV_SHUTTLE_SIZE : 0;
}

static void count_event(struct zrndv_shm *shm, enum zrndv_shm_event event)
{
	shm->nic.env->stats->nic_event[ZRNDV_SHM][event]++;
}

/* The reader is not in the ring, and leaves all of it but the access words alone. */
static int start_ring(struct zrndv_shm *shm, struct zrndv_shm_link *link)
{
	int err = zrndv_memfd_back_mapped(link->tx, sizeof(*link->tx));

	if (err)
		return err;
	memset(link->tx, 0, offsetof(struct zrndv_ring, access));
	atomic_init(&link->tx->tail, ZRNDV_RING_START);
	link->head = link->tx_tail = link->epoch_head = ZRNDV_RING_START;
	link->stale_frames = 0;
	link->ring_state = ZRNDV_RING_IN_USE;
	zrndv_promotion_set_lengths(link);
	link->epoch = shm->epoch;
	link->earned = zrndv_shm_is_full(shm);
	shm->has_unearned |= !link->earned;
	TAILQ_INSERT_TAIL(&shm->hot, link, ring_entry);
	shm->hot_count++;
	return 0;
}

/* The ring is made to look full, so that the inline send needs no test for a cold link. */
static void stop_ring(struct zrndv_shm_link *link, enum zrndv_ring_state state)
{
	link->head += 4 * ZRNDV_RING_LINES;
	link->ring_state = state;
	zrndv_promotion_set_lengths(link);
	link->score = 0;
}

int zrndv_promotion_open(struct zrndv_shm *shm, struct zrndv_shm_link *link)
{
	link->ring_at = link->lane_head;
	if (!zrndv_shm_is_full(shm))
		return start_ring(shm, link);
	stop_ring(link, ZRNDV_RING_UNUSED);
	return zrndv_bank_back(shm, link);
}

void zrndv_promotion_close(struct zrndv_shm *shm, struct zrndv_shm_link *link)
{
	if (link->ring_state == ZRNDV_RING_IN_USE) {
		TAILQ_REMOVE(&shm->hot, link, ring_entry);
		shm->hot_count--;
	} else if (link->ring_state == ZRNDV_RING_LEFT) {
		TAILQ_REMOVE(&shm->cooling, link, ring_entry);
	}
}

/* Takes our own shuttles out of service. The peer dropped those that it held at our marker. */
static void recall_shuttles(struct zrndv_shm *shm, struct zrndv_shuttles *shuttles)
{
	struct zrndv_shuttles peers = { 0 };
	unsigned int number;

	while ((number = zrndv_shuttles_take(shuttles, false)) != ZRNDV_NO_SHUTTLE)
		zrndv_shuttles_put(&peers, number);
	shm->launched -= shuttles->launched;
	*shuttles = peers;
}

/*
 * Frees a ring that we have left, once the peer has left it too. The peer fills none of our
 * shuttles after that, but its earlier frames may lie in them.
 */
static void try_to_free_ring(struct zrndv_shm *shm, struct zrndv_shm_link *link)
{
	zrndv_bank_reclaim(link);
	if ((int32_t)(link->lane_freed - link->ring_at) <= 0 ||
	    (link->shuttles.launched && zrndv_shm_is_readable(link)))
		return;
	recall_shuttles(shm, &link->shuttles);
	zrndv_shm_pool_release(link);
	TAILQ_REMOVE(&shm->cooling, link, ring_entry);
	link->ring_state = ZRNDV_RING_UNUSED;
	zrndv_word_drop_ring(link);
}

bool zrndv_shm_promote(struct zrndv_shm_link *link)
{
	struct zrndv_shm *shm = zrndv_shm_of(link->link.nic);

	if (link->ring_state == ZRNDV_RING_LEFT)
		try_to_free_ring(shm, link);
	if (link->ring_state != ZRNDV_RING_UNUSED || !zrndv_lane_has_room(link, 1) ||
	    start_ring(shm, link))
		return false;
	zrndv_shm_unblock(link);
	zrndv_lane_write_marker(link, true);
	link->ring_at = link->lane_head;
	count_event(shm, ZRNDV_SHM_EV_PROMOTION);
	return true;
}

/* The peer must have accepted, since salvaging (unread.c) does not follow a ring's marker. */
bool zrndv_shm_demote(struct zrndv_shm_link *link)
{
	struct zrndv_shm *shm = zrndv_shm_of(link->link.nic);
	bool was_blocked = link->blocked;

	if (link->ring_state != ZRNDV_RING_IN_USE || !zrndv_shm_is_accepted(link) ||
	    !zrndv_lane_has_room(link, 1) || zrndv_bank_back(shm, link) ||
	    !zrndv_shm_write_marker(link))
		return false;
	link->ring_end = link->head - 1;
	zrndv_lane_write_marker(link, false);
	zrndv_promotion_close(shm, link);
	stop_ring(link, ZRNDV_RING_LEFT);
	TAILQ_INSERT_TAIL(&shm->cooling, link, ring_entry);
	/* A send that waits for the ring must now wait for the lane, if it has to wait at all. */
	if (was_blocked)
		zrndv_shm_block(link, link->lane_freed);
	count_event(shm, ZRNDV_SHM_EV_DEMOTION);
	return true;
}

static ZRNDV_NOINLINE void end_epoch(struct zrndv_shm *shm)
{
	struct zrndv_shm_link *link;

	ZRNDV_FOREACH_SAFE(link, &shm->hot, ring_entry) {
		uint32_t moved = link->head - link->epoch_head;

		link->epoch_head = link->head;
		/* One that was promoted in this epoch has not had the whole of it. */
		if (link->epoch != shm->epoch && (moved < KEEP || shm->hot_count > shm->hot_max))
			zrndv_shm_demote(link);
	}
	shm->epoch++;
	shm->epoch_score = 0;
}

static void keep_score(struct zrndv_shm *shm, struct zrndv_shm_link *link, size_t from, size_t to)
{
	uint32_t points = (uint32_t)(!from + to / SCORE_BYTES - from / SCORE_BYTES);

	if (link->epoch != shm->epoch)
		link->score = 0;
	link->epoch = shm->epoch;
	link->score += points;
	shm->epoch_score += points;
	if (zrndv_unlikely(shm->epoch_score >= EPOCH) && zrndv_shm_is_full(shm))
		end_epoch(shm);
}

ssize_t zrndv_shm_send_cold(struct zrndv_shm_link *link, const void *header, size_t header_len,
			    const struct zrndv_span *payload)
{
	struct zrndv_shm *shm = zrndv_shm_of(link->link.nic);
	bool may_promote = shm->hot_count < shm->hot_max;
	ssize_t taken;

	assert(zrndv_header_len_is_valid(header_len) && !link->closed);
	if (zrndv_unlikely(link->link.err))
		return -FI_EAGAIN;
	taken = zrndv_lane_send(link, header, header_len, *payload);
	if (zrndv_likely(taken >= 0)) {
		zrndv_shm_unblock(link);
		keep_score(shm, link, payload->offset, payload->offset + (size_t)taken);
		if (may_promote && (link->score >= EARN || !zrndv_shm_is_full(shm)))
			zrndv_shm_promote(link);
		return taken;
	}
	/*
	 * A burst that fills the lane earns a ring too. And a link that others have left no cells
	 * gets one even beyond the limit, since it must not wait for them.
	 */
	if ((taken == -FI_ENOSPC || (may_promote && !zrndv_lane_has_room(link, 2))) &&
	    zrndv_shm_promote(link))
		return zrndv_shm_send(&link->link, header, header_len, payload, 0, NULL);
	return zrndv_shm_block(link, link->lane_freed);
}

void zrndv_promotion_tick(struct zrndv_shm *shm)
{
	struct zrndv_shm_link *link;

	if (zrndv_unlikely(zrndv_shm_is_full(shm) && shm->has_unearned)) {
		shm->has_unearned = false;
		ZRNDV_FOREACH_SAFE(link, &shm->hot, ring_entry)
			shm->has_unearned |= !link->earned && !zrndv_shm_demote(link);
	}
	ZRNDV_FOREACH_SAFE(link, &shm->cooling, ring_entry)
		try_to_free_ring(shm, link);
	zrndv_shm_pool_resize(shm);
}
