/* SPDX-License-Identifier: BSD-2-Clause */
/* The transport's counters in zrndv_stats.nic_event. shm.c gives the names that users see. */
#ifndef ZRNDV_NIC_SHM_EVENT_H
#define ZRNDV_NIC_SHM_EVENT_H

enum zrndv_shm_event {
	ZRNDV_SHM_EV_CMA_MOVE,
	ZRNDV_SHM_EV_KNEM_MOVE,
	ZRNDV_SHM_EV_KNEM_DMA_MOVE,
	ZRNDV_SHM_EV_XPMEM_MOVE,
	ZRNDV_SHM_EV_XPMEM_ATTACH,
	ZRNDV_SHM_EV_SHUTTLE,
	ZRNDV_SHM_EV_LANE_FRAME,
	ZRNDV_SHM_EV_PROMOTION,
	ZRNDV_SHM_EV_DEMOTION,
};

#endif
