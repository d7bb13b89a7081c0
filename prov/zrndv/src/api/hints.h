/* SPDX-License-Identifier: BSD-2-Clause */
/* What zrndv offers, and whether a program asks for more. */
#ifndef ZRNDV_API_HINTS_H
#define ZRNDV_API_HINTS_H

#include <limits.h>

#include <rdma/fi_ext_zrndv.h>

#include "api/compat.h"
#include "core/context.h"
#include "proto/wire.h"

#define ZRNDV_FABRIC_NAME "zrndv"

#define ZRNDV_MSG_MAX ((size_t)SSIZE_MAX)
#define ZRNDV_INJECT_MAX ((size_t)ZRNDV_SHORT_MAX)
/* The counts of objects have no limit of their own, but programs want a number. */
#define ZRNDV_OBJECTS_MAX ((size_t)1 << 24)

#define ZRNDV_KINDS (FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC)
#define ZRNDV_TX_CAPS (ZRNDV_KINDS | FI_SEND | FI_READ | FI_WRITE | FI_FENCE)
#define ZRNDV_RX_CAPS \
	(ZRNDV_KINDS | FI_RECV | FI_REMOTE_READ | FI_REMOTE_WRITE | FI_DIRECTED_RECV | \
	 FI_MULTI_RECV | FI_SOURCE | FI_SOURCE_ERR | FI_RMA_EVENT)
#define ZRNDV_DOMAIN_CAPS (FI_LOCAL_COMM | FI_REMOTE_COMM)
#define ZRNDV_CAPS (ZRNDV_TX_CAPS | ZRNDV_RX_CAPS | ZRNDV_DOMAIN_CAPS)

/* The flags that an endpoint may have by default. */
#define ZRNDV_TX_DEFAULTS (FI_COMPLETION | FI_INJECT | ZRNDV_COMPLETION_LEVELS)
#define ZRNDV_RX_DEFAULTS (FI_COMPLETION | FI_MULTI_RECV | ZRNDV_COMPLETION_LEVELS)

/* These cost nothing. The others make an operation wait for long RMA that went before it. */
#define ZRNDV_FREE_ORDERS \
	(FI_ORDER_SAS | FI_ORDER_ATOMIC_RAR | FI_ORDER_ATOMIC_RAW | FI_ORDER_ATOMIC_WAR | \
	 FI_ORDER_ATOMIC_WAW)
#define ZRNDV_ORDERS \
	(ZRNDV_FREE_ORDERS | FI_ORDER_RAR | FI_ORDER_RAW | FI_ORDER_RAS | FI_ORDER_WAR | \
	 FI_ORDER_WAW | FI_ORDER_WAS | FI_ORDER_SAR | FI_ORDER_SAW | FI_ORDER_RMA_RAR | \
	 FI_ORDER_RMA_RAW | FI_ORDER_RMA_WAR | FI_ORDER_RMA_WAW)

/* An fi_info in which whatever the program left out reads as zero. */
struct zrndv_hints {
	const struct fi_info *info;
	const struct fi_tx_attr *tx;
	const struct fi_rx_attr *rx;
	const struct fi_ep_attr *ep;
	const struct fi_domain_attr *domain;
	const struct fi_fabric_attr *fabric;

	/* Copies, which fi_getinfo fills in from an open domain if the hints name one. */
	const char *domain_name;
	uint32_t addr_format;
};

/* Takes NULL too. */
struct zrndv_hints zrndv_hints_of(const struct fi_info *info);

/* If not, the log says which part is refused. */
bool zrndv_hints_are_met(const struct zrndv_hints *wish);

/* The capabilities of an endpoint that meets the wish. */
uint64_t zrndv_hints_caps(const struct zrndv_hints *wish);

/*
 * The direction bits for which fi_enable asks for no CQ. A program that names directions in the
 * caps of one context alone gets the other side too, and may never mean to use it. fi_getinfo
 * marks such a side for fi_endpoint with ZRNDV_OPTIONAL_SIDE in the caps of its context, where
 * that bit has no other effect.
 */
#define ZRNDV_OPTIONAL_SIDE FI_LOCAL_COMM
uint64_t zrndv_hints_optional(const struct zrndv_hints *wish);

#endif
