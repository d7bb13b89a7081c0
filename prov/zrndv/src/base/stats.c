/* SPDX-License-Identifier: BSD-2-Clause */
/* The names that users see for the protocols and the common events. */
#include "base/stats.h"

const char *const zrndv_protocol_names[] = { "eager", "get",	"put",	 "coop",
					     "copy",  "atomic", "direct" };

const char *const zrndv_event_names[ZRNDV_EVENTS] = {
	[ZRNDV_EV_UNEXPECTED] = "unexpected",
	[ZRNDV_EV_OVER_BUDGET] = "over_budget",
	[ZRNDV_EV_MEDIUM] = "medium",
	[ZRNDV_EV_MOVER_FAILED] = "mover_failed",
	[ZRNDV_EV_MOVER_TRIED] = "mover_tried",
	[ZRNDV_EV_MOVER_CHANGED] = "mover_changed",
	[ZRNDV_EV_TAKEOVER] = "takeover",
	[ZRNDV_EV_PEER_LOST] = "peer_lost",
	[ZRNDV_EV_PEER_REFUSED] = "peer_refused",
	[ZRNDV_EV_MESSAGES_LOST] = "messages_lost",
	[ZRNDV_EV_SHM_FALLBACK] = "shm_fallback",
	[ZRNDV_EV_TCP_FALLBACK] = "tcp_fallback",
	[ZRNDV_EV_DATAGRAM_DROPPED] = "datagram_dropped",
	[ZRNDV_EV_PARKED] = "parked",
	[ZRNDV_EV_RESUMED] = "resumed",
	[ZRNDV_EV_MEMORY_LENT] = "memory_lent",
	[ZRNDV_EV_RECALLED] = "recalled",
	[ZRNDV_EV_SHARED] = "shared",
	[ZRNDV_EV_DIRECT_FAILED] = "direct_failed",
	[ZRNDV_EV_OTHER_ADDRESS] = "other_address",
	[ZRNDV_EV_RAIL_OPENED] = "rail_opened",
	[ZRNDV_EV_RAIL_LOST] = "rail_lost",
	[ZRNDV_EV_RAIL_BYTES] = "rail_bytes",
	[ZRNDV_EV_RAIL_RESENT] = "rail_resent",
};
