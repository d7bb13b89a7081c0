/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Completion queues and counters, as the protocols write to them. api/cq.c and api/counter.c read.
 *
 * A CQ is a ring of entries, followed by an overflow list for errors and for the successes that
 * found the ring full. So it never overruns. Once the list has reached its limit the CQ is called
 * full, and new operations that would add to it are held back.
 */
#ifndef ZRNDV_CORE_CQ_H
#define ZRNDV_CORE_CQ_H

#include "core/request.h"
#include "core/trigger.h"
#include "core/wait.h"

enum { ZRNDV_CQ_RING = 512, ZRNDV_ERR_DATA_MAX = 256 };

struct zrndv_cq_slot {
	_Alignas(ZRNDV_LINE) struct fi_cq_tagged_entry entry;
	fi_addr_t source;
};

struct zrndv_cq {
	struct fid_cq fid;
	uint32_t read, written; /* positions in the ring */
	/* A read that finds entries makes progress only when this has counted down to 0. */
	uint32_t reads_before_poll;
	struct zrndv_requests overflow;
	struct zrndv_wait wait;

	size_t overflow_bytes, overflow_limit;
	size_t unread_errors;
	bool warned; /* of being full */
	size_t users;
	size_t keepers; /* contexts that keep it readable after it has been `closed` */
	bool closed;
	bool threshold;	       /* a blocking read waits for as many entries as it is told */
	atomic_bool signalled; /* by fi_cq_signal */
	unsigned int blocked;  /* threads in fi_cq_sread; the last to leave clears `signalled` */
	char err_data[ZRNDV_ERR_DATA_MAX];
	struct zrndv_cq_slot ring[ZRNDV_CQ_RING];
};

struct zrndv_counter {
	struct fid_cntr fid;
	uint64_t value, errors;
	struct zrndv_wait wait;
	size_t users;
	uint64_t value_seen, errors_seen; /* the values that the program was last told */
	struct zrndv_counter_triggers triggers;
};

/* `size` is the number of entries that the program asked for, or 0. */
void zrndv_cq_init(struct zrndv_cq *cq, size_t size);
/* Takes over a request of kind ZRNDV_REQUEST_UNREAD, whose entry cannot go into the ring. */
void zrndv_cq_defer(struct zrndv_cq *cq, struct zrndv_request *request);
/* Moves the successes at the head of the overflow list into the ring. */
void zrndv_cq_refill(struct zrndv_cq *cq);
/* Frees the request at the head of the overflow list. */
void zrndv_cq_pop(struct zrndv_cq *cq);
/* A worker is closing. Its entries stay readable, but must no longer live in its `pool`. */
void zrndv_cq_release_pool(struct zrndv_cq *cq, const struct zrndv_pool *pool);
/* Frees the whole overflow list. */
void zrndv_cq_clear(struct zrndv_cq *cq);

/* Whether the next success may go straight into the ring. */
ZRNDV_INLINE bool zrndv_cq_has_room(const struct zrndv_cq *cq)
{
	return cq->written - cq->read < ZRNDV_CQ_RING && TAILQ_EMPTY(&cq->overflow);
}

/* Takes NULL too. */
ZRNDV_INLINE bool zrndv_cq_is_full(const struct zrndv_cq *cq)
{
	return cq && cq->overflow_bytes >= cq->overflow_limit;
}

ZRNDV_INLINE bool zrndv_cq_is_empty(const struct zrndv_cq *cq)
{
	return cq->written == cq->read && TAILQ_EMPTY(&cq->overflow);
}

/* Makes the next read drive progress first, even if it finds entries. */
ZRNDV_INLINE void zrndv_cq_poll_on_next_read(struct zrndv_cq *cq)
{
	cq->reads_before_poll = 0;
}

/* Writes an entry into the ring, which has a free slot. */
ZRNDV_INLINE void zrndv_cq_write(struct zrndv_cq *cq, struct fi_cq_tagged_entry entry,
				 fi_addr_t source)
{
	struct zrndv_cq_slot *slot = &cq->ring[cq->written % ZRNDV_CQ_RING];

	assert(zrndv_lock_is_held(&cq->wait.lock) && cq->written - cq->read < ZRNDV_CQ_RING);
	cq->written++;
	slot->entry = entry;
	slot->source = source;
	zrndv_wait_kick(&cq->wait);
}

/* Takes NULL too. */
ZRNDV_INLINE void zrndv_counter_count(struct zrndv_counter *counter, bool failed)
{
	if (!counter)
		return;
	assert(zrndv_lock_is_held(&counter->wait.lock));
	if (failed)
		counter->errors++;
	else
		counter->value++;
	zrndv_wait_kick(&counter->wait);
	if (zrndv_unlikely(counter->triggers.waiting))
		zrndv_triggers_review(counter);
}

#endif
