/* SPDX-License-Identifier: BSD-2-Clause */
/* The FI_ZRNDV_* variables: their definitions, and their values as people type them. */
#ifndef ZRNDV_BASE_PARAM_H
#define ZRNDV_BASE_PARAM_H

#include "base/stats.h"

enum { ZRNDV_AUTH_KEY_MAX = 256, ZRNDV_IFACE_MAX = 255 };

/* The value of a number whose variable is not set and has no default. */
#define ZRNDV_UNSET UINT64_MAX

/* FI_ZRNDV_RNDV: how a rendezvous moves its bytes; see proto/mover.h. */
enum zrndv_mover {
	ZRNDV_MOVER_AUTO,
	ZRNDV_MOVER_GET,
	ZRNDV_MOVER_PUT,
	ZRNDV_MOVER_COOP,
	ZRNDV_MOVER_COPY
};

/* FI_ZRNDV_SINGLE_COPY: the kernel's facility for reaching a local peer's memory. */
enum zrndv_single_copy {
	ZRNDV_SINGLE_AUTO,
	ZRNDV_SINGLE_CMA,
	ZRNDV_SINGLE_XPMEM,
	ZRNDV_SINGLE_KNEM,
	ZRNDV_SINGLE_NONE
};

/* The values of FI_ZRNDV_SINGLE_COPY, ending with NULL. */
extern const char *const zrndv_single_copy_names[];

/* FI_ZRNDV_DEVICE: an RDMA device for each rail. */
struct zrndv_device_list {
	uint64_t count;
	struct zrndv_device_choice {
		char name[64];
		uint64_t port; /* 0 leaves the choice to the NIC */
	} entry[4];
};

/* Every number is a uint64_t: bytes, nanoseconds, a mask, or one of the enums above. */
struct zrndv_params {
	uint64_t transports;	 /* a bit for each row of nic/table.h */
	uint64_t rndv_threshold; /* ZRNDV_UNSET leaves it to each NIC */
	uint64_t mover;
	uint64_t single_copy;
	uint64_t knem_dma_threshold;
	uint64_t stats;
	uint64_t auto_progress;
	uint64_t offer_contexts;
	uint64_t connect_timeout;
	uint64_t peer_timeout;
	uint64_t linger;
	uint64_t socket_limit;
	uint64_t unexpected_limit;
	struct zrndv_device_list devices;
	uint64_t gid_index, pkey; /* each may be ZRNDV_UNSET */
	uint64_t service_level;
	uint64_t traffic_class; /* a byte whose upper six bits are the DSCP; or ZRNDV_UNSET */
	uint64_t shm_rings;
	uint64_t rc_limit;
	uint64_t verbs_buffers;
	uint64_t ud_zcopy_qps;
	uint64_t mr_cache_count;
	uint64_t mr_cache_size;
	char iface[ZRNDV_IFACE_MAX + 1];
	char auth_key[ZRNDV_AUTH_KEY_MAX + 1];
};

/*
 * The values of FI_ZRNDV_TRANSPORTS, in the order of their bits and ending with NULL. The table of
 * transports, nic/table.c, supplies them.
 */
extern const char *const zrndv_transport_names[];

/* Declares the variables to libfabric, so that fi_info -e lists them. */
void zrndv_params_define(void);

/* Reads the environment. A bad value gets one alert and -FI_EINVAL. */
int zrndv_params_read(struct zrndv_params *params);

/*
 * Lets the `tclass` of an fi_info replace FI_ZRNDV_TRAFFIC_CLASS, unless it is FI_TC_UNSPEC. False
 * if it is neither a label that we know nor a DSCP.
 */
bool zrndv_params_take_tclass(struct zrndv_params *params, uint32_t tclass);

static inline bool zrndv_params_allow(const struct zrndv_params *params, unsigned int transport)
{
	return params->transports & (1U << transport);
}

#endif
