/* SPDX-License-Identifier: BSD-2-Clause */
/* The shared-memory NIC's state for direct reads and writes, and the calls of direct.c and hold.c.
 */
#ifndef ZRNDV_NIC_SHM_DIRECT_H
#define ZRNDV_NIC_SHM_DIRECT_H

#include "nic/nic.h"

struct zrndv_shm;
struct zrndv_shm_link;

/* A link's part. */
struct zrndv_shm_direct {
	struct zrndv_known_region *known; /* a cache of the peer's table; NULL until it is used */
	uint64_t alive_at;		  /* when the peer was last seen to be the same program */
	uint64_t lapsed;		  /* a value of its `polls_until` that lies in the past */
	const uint64_t *received;	  /* as given to `publish` */
	uint32_t claims;
	bool holding;
};

/* The NIC's part. */
struct zrndv_shm_directs {
	struct zrndv_pin *pins; /* the regions that KNEM has pinned for grants */
	uint64_t ticked_at;
};

/* direct.c */
/* Sets the link's `direct`, from the back ends that work with its peer. */
void zrndv_shm_direct_choose(struct zrndv_shm_link *link);
/* The link is closing: ends the peer's access, and waits out an operation that is under way. */
void zrndv_shm_direct_close(struct zrndv_shm_link *link);
/* The zrndv_nic_ops of the same names. */
int zrndv_shm_direct(struct zrndv_link *link, const struct zrndv_direct_io *io,
		     struct zrndv_nic_work *work);
int zrndv_shm_grant(struct zrndv_link *link, const struct zrndv_nic_region *region,
		    struct zrndv_rkey *rkey);
void zrndv_shm_publish_table(struct zrndv_link *link, const struct zrndv_region_table *table,
			     unsigned int access, const uint64_t *received);
void zrndv_shm_withdraw(struct zrndv_nic *nic, const struct zrndv_nic_region *region);
/* Reads the peer's count of the operations that it has taken in. */
int zrndv_shm_peek_received(struct zrndv_shm_link *link, uint64_t *received);

/* hold.c */
/* For each tick: tells peers whether we are polling. */
void zrndv_shm_show_polling(struct zrndv_shm *shm, uint64_t now);
/* We have just moved bytes for a peer in the course of a poll, which may delay the ticks. */
void zrndv_shm_show_serving(struct zrndv_shm *shm);
/* The zrndv_nic_ops of the same names. */
bool zrndv_shm_peer_polls(struct zrndv_link *link);
int zrndv_shm_recall(struct zrndv_link *link, struct zrndv_sent_frame frames[ZRNDV_RECALL_MAX],
		     bool exact, uint64_t *received);
void zrndv_shm_end_recall(struct zrndv_link *link);
int zrndv_shm_hold(struct zrndv_link *link);

#endif
