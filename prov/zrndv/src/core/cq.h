/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Completion queues and counters. A CQ is a ring, followed by a list of the requests that
 * failed or found it full: the overflow list (cq.c). So it never overruns. Once that list has
 * reached its limit the CQ is called full, and new operations that would add to it are held back.
 */
#ifndef ZRNDV_CORE_CQ_H
#define ZRNDV_CORE_CQ_H

#include "core/request.h"
#include "core/wait.h"

enum { ZRNDV_CQ_RING = 512, ZRNDV_ERR_DATA_MAX = 256 };

struct zrndv_cq_slot {
	_Alignas(ZRNDV_LINE) struct fi_cq_tagged_entry entry;
	fi_addr_t source;
};

struct zrndv_cq {
	struct fid_cq fid;
	uint32_t read, written;
	uint32_t reads_before_poll; /* a read that finds entries polls only now and then */
	struct zrndv_requests later;
	struct zrndv_wait wait;

	size_t overflow_bytes, overflow_limit;
	size_t unread_errors;
	bool warned; /* of being full */
	size_t users;
	bool threshold; /* a blocking read waits for as many entries as it is told */
	atomic_bool signalled;
	unsigned int blocked; /* threads, of which the last to leave takes the signal */
	char err_data[ZRNDV_ERR_DATA_MAX];
	struct zrndv_cq_slot ring[ZRNDV_CQ_RING];
};

struct zrndv_counter {
	struct fid_cntr fid;
	uint64_t value, errors;
	struct zrndv_wait wait;
	size_t users;
	uint64_t value_seen, errors_seen; /* as far as the program has been told */
};

/* `size` is the number of entries that the program asked for, or 0. */
void zrndv_cq_init(struct zrndv_cq *cq, size_t size);
/* Takes over a completed request whose entry cannot go into the ring. */
void zrndv_cq_defer(struct zrndv_cq *cq, struct zrndv_request *request);
/* Moves the successes at the head of the overflow list into the ring. */
void zrndv_cq_refill(struct zrndv_cq *cq);
/* Frees the request at the head of the overflow list. */
void zrndv_cq_pop(struct zrndv_cq *cq);
/* Frees the whole overflow list. */
void zrndv_cq_clear(struct zrndv_cq *cq);

ZRNDV_INLINE bool zrndv_cq_has_room(const struct zrndv_cq *cq)
{
	return cq->written - cq->read < ZRNDV_CQ_RING && TAILQ_EMPTY(&cq->later);
}

/* Takes NULL too. */
ZRNDV_INLINE bool zrndv_cq_is_full(const struct zrndv_cq *cq)
{
	return cq && cq->overflow_bytes >= cq->overflow_limit;
}

ZRNDV_INLINE bool zrndv_cq_is_empty(const struct zrndv_cq *cq)
{
	return cq->written == cq->read && TAILQ_EMPTY(&cq->later);
}

/* There is room. */
ZRNDV_INLINE void zrndv_cq_write(struct zrndv_cq *cq, struct fi_cq_tagged_entry entry,
				 fi_addr_t source)
{
	struct zrndv_cq_slot *slot = &cq->ring[cq->written++ % ZRNDV_CQ_RING];

	slot->entry = entry;
	slot->source = source;
	zrndv_wait_kick(&cq->wait);
}

/* Takes NULL too. */
ZRNDV_INLINE void zrndv_counter_count(struct zrndv_counter *counter, bool failed)
{
	if (!counter)
		return;
	if (failed)
		counter->errors++;
	else
		counter->value++;
	zrndv_wait_kick(&counter->wait);
}

#endif
