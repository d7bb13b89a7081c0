/* SPDX-License-Identifier: BSD-2-Clause */
/* The FI_ZRNDV_* variables: their definitions, and their values as people type them. */
#ifndef ZRNDV_BASE_PARAM_H
#define ZRNDV_BASE_PARAM_H

#include "base/stats.h"

enum { ZRNDV_AUTH_KEY_MAX = 256, ZRNDV_IFACE_MAX = 64 };

#define ZRNDV_UNSET UINT64_MAX

enum zrndv_mover {
	ZRNDV_MOVER_AUTO,
	ZRNDV_MOVER_GET,
	ZRNDV_MOVER_PUT,
	ZRNDV_MOVER_COOP,
	ZRNDV_MOVER_COPY
};

enum zrndv_single_copy {
	ZRNDV_SINGLE_AUTO,
	ZRNDV_SINGLE_CMA,
	ZRNDV_SINGLE_XPMEM,
	ZRNDV_SINGLE_KNEM,
	ZRNDV_SINGLE_NONE
};

/* Ends with NULL. */
extern const char *const zrndv_single_copy_names[];

/* Every number is a uint64_t: bytes, nanoseconds, a mask, or one of the enums above. */
struct zrndv_params {
	uint64_t transports;	 /* a bit for each enum zrndv_transport */
	uint64_t rndv_threshold; /* ZRNDV_UNSET leaves it to each NIC */
	uint64_t mover;
	uint64_t single_copy;
	uint64_t knem_dma_threshold;
	uint64_t stats;
	uint64_t auto_progress;
	uint64_t connect_timeout;
	uint64_t peer_timeout;
	uint64_t linger;
	uint64_t unexpected_limit;
	uint64_t rc_limit;
	uint64_t verbs_buffers;
	uint64_t ud_zcopy_qps;
	uint64_t mr_cache_count;
	uint64_t mr_cache_size;
	char iface[ZRNDV_IFACE_MAX + 1];
	char auth_key[ZRNDV_AUTH_KEY_MAX + 1];
};

void zrndv_params_define(void);

/* Reads the environment. A bad value gets one alert and -FI_EINVAL. */
int zrndv_params_read(struct zrndv_params *params);

static inline bool zrndv_params_allow(const struct zrndv_params *params,
				      enum zrndv_transport transport)
{
	return params->transports & (1U << transport);
}

#endif
