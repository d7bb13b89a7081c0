/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The capabilities and limits that zrndv offers, and the test of a program's hints against them.
 * fi_getinfo, fi_domain and fi_endpoint all treat the fi_info that they are given as hints.
 */
#ifndef ZRNDV_API_HINTS_H
#define ZRNDV_API_HINTS_H

#include <limits.h>

#include <rdma/fi_ext_zrndv.h>

#include "api/compat.h"
#include "core/context.h"
#include "proto/wire.h"

#define ZRNDV_FABRIC_NAME "zrndv"
/*
 * The same fabric, as the entry of a slower interface names it. Open MPI deals out to its ranks all
 * entries that have the fabric name of the first, and so would put some on a management link.
 */
#define ZRNDV_SLOWER_FABRIC_NAME "zrndv-slower"

#define ZRNDV_MSG_MAX ((size_t)SSIZE_MAX)
#define ZRNDV_INJECT_MAX ((size_t)ZRNDV_SHORT_MAX)
#define ZRNDV_DATAGRAM_MAX ((size_t)ZRNDV_SHORT_MAX)
/* zrndv does not limit how many CQs, endpoints and so on there are, but must report a number. */
#define ZRNDV_OBJECTS_MAX ((size_t)1 << 24)

/* The kinds of operation, as opposed to the capabilities that modify them. */
#define ZRNDV_KINDS (FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC)
#define ZRNDV_TX_CAPS \
	(ZRNDV_KINDS | FI_SEND | FI_READ | FI_WRITE | FI_FENCE | FI_NAMED_RX_CTX | FI_TRIGGER)
#define ZRNDV_RX_CAPS \
	(ZRNDV_KINDS | FI_RECV | FI_REMOTE_READ | FI_REMOTE_WRITE | FI_DIRECTED_RECV | \
	 FI_MULTI_RECV | FI_SOURCE | FI_SOURCE_ERR | FI_RMA_EVENT | FI_TRIGGER | \
	 ZRNDV_CAPS_OF_API_2)
#define ZRNDV_COMM_CAPS (FI_LOCAL_COMM | FI_REMOTE_COMM)
#define ZRNDV_DOMAIN_CAPS (ZRNDV_COMM_CAPS | ZRNDV_AV_CAPS)
#define ZRNDV_CAPS (ZRNDV_TX_CAPS | ZRNDV_RX_CAPS | ZRNDV_DOMAIN_CAPS)

/* Before API 2.0 these bits meant something else, or nothing. */
#define ZRNDV_CAPS_OF_API_2 \
	(ZRNDV_TAGGED_DIRECTED_RECV | ZRNDV_TAGGED_MULTI_RECV | ZRNDV_EXACT_DIRECTED_RECV)
#define ZRNDV_DIRECTED_CAPS \
	(FI_DIRECTED_RECV | ZRNDV_TAGGED_DIRECTED_RECV | ZRNDV_EXACT_DIRECTED_RECV)
#define ZRNDV_AV_CAPS (FI_SHARED_AV | FI_AV_USER_ID)
/* The caps that an answer has only if the hints name them. */
#define ZRNDV_CAPS_ON_REQUEST \
	(FI_SOURCE_ERR | FI_NAMED_RX_CTX | FI_TRIGGER | ZRNDV_CAPS_OF_API_2 | ZRNDV_AV_CAPS)

/* The flags that may be in the op_flags of a transmit or a receive context. */
#define ZRNDV_TX_DEFAULTS (FI_COMPLETION | FI_INJECT | ZRNDV_COMPLETION_LEVELS)
#define ZRNDV_RX_DEFAULTS (FI_COMPLETION | FI_MULTI_RECV | ZRNDV_COMPLETION_LEVELS)

/*
 * The msg_order bits that hold anyway, and so are always reported. The others in ZRNDV_ORDERS are
 * given only on request, since they make an operation wait for long RMA that was posted before it.
 */
#define ZRNDV_FREE_ORDERS \
	(FI_ORDER_SAS | FI_ORDER_ATOMIC_RAR | FI_ORDER_ATOMIC_RAW | FI_ORDER_ATOMIC_WAR | \
	 FI_ORDER_ATOMIC_WAW)
#define ZRNDV_ORDERS \
	(ZRNDV_FREE_ORDERS | FI_ORDER_RAR | FI_ORDER_RAW | FI_ORDER_RAS | FI_ORDER_WAR | \
	 FI_ORDER_WAW | FI_ORDER_WAS | FI_ORDER_SAR | FI_ORDER_SAW | FI_ORDER_RMA_RAR | \
	 FI_ORDER_RMA_RAW | FI_ORDER_RMA_WAR | FI_ORDER_RMA_WAW)

/* A view of an fi_info with no NULL pointers: attributes that the program left out read as zero. */
struct zrndv_hints {
	const struct fi_info *info;
	const struct fi_tx_attr *tx;
	const struct fi_rx_attr *rx;
	const struct fi_ep_attr *ep;
	const struct fi_domain_attr *domain;
	const struct fi_fabric_attr *fabric;

	/* As in `info`, unless fi_getinfo overrides them from an open domain in the hints. */
	const char *domain_name;
	uint32_t addr_format;
};

/* `info` may be NULL. The result points into it. */
struct zrndv_hints zrndv_hints_of(const struct fi_info *info);

/* Whether zrndv offers all that the hints ask for. If not, the log says which field is refused. */
bool zrndv_hints_are_met(const struct zrndv_hints *hints);

/* Why the hints' endpoint type cannot give what the rest of them asks for; or NULL. */
const char *zrndv_hints_type_objection(const struct zrndv_hints *hints);

/* Whether connections must be set up even while the program does not read its EQ. */
bool zrndv_hints_want_cm_thread(const struct zrndv_hints *hints);

/* The caps of an endpoint for these hints: those asked for, and those implied or given freely. */
uint64_t zrndv_hints_caps(const struct zrndv_hints *hints);

/*
 * A side is the transmit or the receive half of an endpoint. A program that names directions in
 * only one of tx_attr->caps and rx_attr->caps gets the other side too, but may never mean to use
 * it. fi_enable must not demand a CQ for such an optional side.
 *
 * The answer of fi_getinfo lists the directions of both sides, so fi_endpoint could not tell which
 * were asked for. fi_getinfo therefore sets this bit, which has no other effect there, in the caps
 * of the optional side's context.
 */
#define ZRNDV_OPTIONAL_SIDE FI_LOCAL_COMM
/* The direction bits (FI_SEND, FI_RECV and so on) of the optional sides. */
uint64_t zrndv_hints_optional(const struct zrndv_hints *hints);

#endif
