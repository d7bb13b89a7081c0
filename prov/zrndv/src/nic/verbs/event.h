/* SPDX-License-Identifier: BSD-2-Clause */
/* The events that the verbs NIC counts. verbs.c has the names that users see. */
#ifndef ZRNDV_NIC_VERBS_EVENT_H
#define ZRNDV_NIC_VERBS_EVENT_H

#include "nic/nic.h"

enum zrndv_verbs_event {
	ZRNDV_VERBS_EV_RC_FULL,	      /* a peer came after FI_ZRNDV_RC_LIMIT was reached */
	ZRNDV_VERBS_EV_RDMA_READ,     /* a segment of a get went by RDMA read */
	ZRNDV_VERBS_EV_RDMA_WRITE,    /* a segment of a put went by RDMA write */
	ZRNDV_VERBS_EV_REG_HIT,	      /* a registration was found in the cache */
	ZRNDV_VERBS_EV_REG_HINT,      /* a hit that needed no search, thanks to its region */
	ZRNDV_VERBS_EV_REG_MISS,      /* a registration had to be made */
	ZRNDV_VERBS_EV_REG_FAILED,    /* a registration was refused */
	ZRNDV_VERBS_EV_REG_EVICTED,   /* a registration left the cache to make room */
	ZRNDV_VERBS_EV_REG_STALE,     /* one left because its pages were replaced */
	ZRNDV_VERBS_EV_PACKED,	      /* small IOVs shared a pack buffer */
	ZRNDV_VERBS_EV_PACK_FAILED,   /* there was no pack buffer for them */
	ZRNDV_VERBS_EV_UD_RESENT,     /* a datagram was sent again */
	ZRNDV_VERBS_EV_UD_DUPLICATE,  /* a datagram came twice */
	ZRNDV_VERBS_EV_UD_ZCOPY,      /* a segment of a get over UD arrived whole */
	ZRNDV_VERBS_EV_UD_REPAIR,     /* such a segment failed, and goes by copy */
	ZRNDV_VERBS_EV_UD_POOL_EMPTY, /* such a segment found no free zero-copy QP */
	ZRNDV_VERBS_EV_RC_REBUILT,    /* an RC link got its RDMA back */
	ZRNDV_VERBS_EV_RC_PROMOTED,   /* a busy UD peer was given a place among the RC peers */
	ZRNDV_VERBS_EV_RC_DEMOTED,    /* a quiet RC peer lost its place */
	ZRNDV_VERBS_EV_RC_OVERBOOKED, /* an RC link got credits that no receive buffer backs */
	ZRNDV_VERBS_EV_MTU_CUT,	      /* a link came up with less than its port's MTU */
	ZRNDV_VERBS_EV_PORT_CHANGED,  /* a port went down, or its address changed */
	ZRNDV_VERBS_EV_UD_NEW_QP,     /* a UD QP was replaced, since it could not be reset */
	ZRNDV_VERBS_EV_REG_REGION,    /* a region was registered whole */
	ZRNDV_VERBS_EV_REG_DECLINED,  /* a buffer was not worth registering without the cache */
};

/* The worker's counters, indexed by zrndv_verbs_event. UD's are in RC's row, as is its NIC. */
static inline uint64_t *zrndv_verbs_events(const struct zrndv_nic_env *env)
{
	return env->stats->nic_event[ZRNDV_RC];
}

#endif
