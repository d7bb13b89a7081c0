/* SPDX-License-Identifier: BSD-2-Clause */
/* Checking hints against what zrndv offers, and working out the capabilities that they imply. */
#include "api/hints.h"

#include <inttypes.h>

#include "base/log.h"
#include "cm/handshake.h"

struct zrndv_hints zrndv_hints_of(const struct fi_info *info)
{
	static const struct fi_info no_info;
	static const struct fi_tx_attr no_tx;
	static const struct fi_rx_attr no_rx;
	static const struct fi_ep_attr no_ep;
	static const struct fi_domain_attr no_domain;
	static const struct fi_fabric_attr no_fabric;

	info = info ? info : &no_info;
	return (struct zrndv_hints){
		.info = info,
		.tx = info->tx_attr ? info->tx_attr : &no_tx,
		.rx = info->rx_attr ? info->rx_attr : &no_rx,
		.ep = info->ep_attr ? info->ep_attr : &no_ep,
		.domain = info->domain_attr ? info->domain_attr : &no_domain,
		.fabric = info->fabric_attr ? info->fabric_attr : &no_fabric,
		.domain_name = info->domain_attr ? info->domain_attr->name : NULL,
		.addr_format = info->addr_format,
	};
}

/* Expands to two initialisers: the name of a field of `hints`, for the log, and its value. */
#define FIELD(part, field) #part "_attr->" #field, hints->part->field

/* Checks the fields that are sets of bits. */
static bool meets_bits(const struct zrndv_hints *hints)
{
	const struct {
		const char *name;
		uint64_t asked, offered;
		enum fi_type type;
	} sets[] = {
		{ "caps", hints->info->caps, ZRNDV_CAPS, FI_TYPE_CAPS },
		{ FIELD(tx, caps), ZRNDV_CAPS, FI_TYPE_CAPS },
		{ FIELD(rx, caps), ZRNDV_CAPS, FI_TYPE_CAPS },
		{ FIELD(domain, caps), ZRNDV_DOMAIN_CAPS, FI_TYPE_CAPS },
		{ FIELD(tx, op_flags), ZRNDV_TX_DEFAULTS, FI_TYPE_OP_FLAGS },
		{ FIELD(rx, op_flags), ZRNDV_RX_DEFAULTS, FI_TYPE_OP_FLAGS },
		{ FIELD(tx, msg_order), ZRNDV_ORDERS, FI_TYPE_MSG_ORDER },
		{ FIELD(rx, msg_order), ZRNDV_ORDERS, FI_TYPE_MSG_ORDER },
		{ FIELD(tx, comp_order), 0, FI_TYPE_MSG_ORDER },
		{ FIELD(rx, comp_order), 0, FI_TYPE_MSG_ORDER },
	};

	for (size_t i = 0; i < ZRNDV_COUNT(sets); i++) {
		uint64_t excess = sets[i].asked & ~sets[i].offered;
		char names[512];

		if (excess) {
			zrndv_info("refused %s: %#" PRIx64 " (%s) is not offered", sets[i].name,
				   excess, fi_tostr_r(names, sizeof(names), &excess, sets[i].type));
			return false;
		}
	}
	return true;
}

/* An endpoint's contexts are scalable or shared, and never some of each. */
static size_t context_limit(size_t asked, size_t other_side)
{
	if (asked == FI_SHARED_CONTEXT)
		return asked;
	return other_side == FI_SHARED_CONTEXT ? 1 : ZRNDV_CONTEXTS_MAX;
}

/* Checks the fields that are numbers, or enums of which every value up to a limit is offered. */
static bool meets_limits(const struct zrndv_hints *hints)
{
	const struct {
		const char *name;
		uint64_t asked, limit;
	} limits[] = {
		{ FIELD(tx, inject_size), ZRNDV_INJECT_MAX },
		{ FIELD(tx, size), ZRNDV_OBJECTS_MAX },
		{ FIELD(tx, iov_limit), ZRNDV_IOV_MAX },
		{ FIELD(tx, rma_iov_limit), ZRNDV_IOV_MAX },
		{ FIELD(rx, size), ZRNDV_OBJECTS_MAX },
		{ FIELD(rx, iov_limit), ZRNDV_IOV_MAX },
		{ FIELD(ep, protocol_version), ZRNDV_WIRE_VERSION },
		{ FIELD(ep, max_msg_size), ZRNDV_MSG_MAX },
		{ FIELD(ep, tx_ctx_cnt),
		  context_limit(hints->ep->tx_ctx_cnt, hints->ep->rx_ctx_cnt) },
		{ FIELD(ep, rx_ctx_cnt),
		  context_limit(hints->ep->rx_ctx_cnt, hints->ep->tx_ctx_cnt) },
		{ FIELD(ep, auth_key_size), ZRNDV_AUTH_KEY_MAX },
		{ FIELD(domain, threading), FI_THREAD_ENDPOINT },
		{ FIELD(domain, control_progress), ZRNDV_PROGRESS_CONTROL_UNIFIED },
		{ FIELD(domain, data_progress), ZRNDV_PROGRESS_CONTROL_UNIFIED },
		{ FIELD(domain, resource_mgmt), FI_RM_ENABLED },
		{ FIELD(domain, av_type), FI_AV_TABLE },
		{ FIELD(domain, mr_key_size), sizeof(uint64_t) },
		{ FIELD(domain, cq_data_size), sizeof(uint64_t) },
		{ FIELD(domain, cq_cnt), ZRNDV_OBJECTS_MAX },
		{ FIELD(domain, ep_cnt), ZRNDV_OBJECTS_MAX },
		{ FIELD(domain, tx_ctx_cnt), ZRNDV_OBJECTS_MAX },
		{ FIELD(domain, rx_ctx_cnt), ZRNDV_OBJECTS_MAX },
		{ FIELD(domain, cntr_cnt), ZRNDV_OBJECTS_MAX },
		{ FIELD(domain, mr_cnt), ZRNDV_OBJECTS_MAX },
		{ FIELD(domain, max_ep_tx_ctx), ZRNDV_CONTEXTS_MAX },
		{ FIELD(domain, max_ep_rx_ctx), ZRNDV_CONTEXTS_MAX },
		{ FIELD(domain, max_ep_stx_ctx), ZRNDV_OBJECTS_MAX },
		{ FIELD(domain, max_ep_srx_ctx), ZRNDV_OBJECTS_MAX },
		{ FIELD(domain, mr_iov_limit), 1 },
		{ FIELD(domain, auth_key_size), ZRNDV_AUTH_KEY_MAX },
		{ FIELD(domain, max_err_data), ZRNDV_ERR_DATA_MAX },
	};

	for (size_t i = 0; i < ZRNDV_COUNT(limits); i++) {
		if (limits[i].asked > limits[i].limit) {
			zrndv_info("refused %s: %" PRIu64 " is above the limit of %" PRIu64,
				   limits[i].name, limits[i].asked, limits[i].limit);
			return false;
		}
	}
	return true;
}

/* The caps that this type of endpoint never has. */
static uint64_t caps_beyond(enum fi_ep_type type)
{
	if (type == FI_EP_MSG)
		return FI_SOURCE_ERR | FI_NAMED_RX_CTX;
	if (type == FI_EP_DGRAM)
		return FI_RMA | FI_ATOMIC | FI_RMA_EVENT | FI_NAMED_RX_CTX |
		       (ZRNDV_DIRECTIONS & ~(FI_SEND | FI_RECV));
	return 0;
}

static bool is_scalable(size_t contexts)
{
	return contexts > 1 && contexts != FI_SHARED_CONTEXT;
}

const char *zrndv_hints_type_objection(const struct zrndv_hints *hints)
{
	enum fi_ep_type type = hints->ep->type;

	if (type == FI_EP_UNSPEC || type == FI_EP_RDM)
		return NULL;
	if (type != FI_EP_MSG && type != FI_EP_DGRAM)
		return "ep_attr->type: FI_EP_RDM, FI_EP_MSG and FI_EP_DGRAM are offered";
	if ((hints->info->caps | hints->tx->caps | hints->rx->caps) & caps_beyond(type))
		return type == FI_EP_MSG ?
			       "caps: FI_EP_MSG has no FI_SOURCE_ERR or named contexts" :
			       "caps: FI_EP_DGRAM has no RMA, atomics or named contexts";
	if (is_scalable(hints->ep->tx_ctx_cnt) || is_scalable(hints->ep->rx_ctx_cnt) ||
	    hints->domain->max_ep_tx_ctx > 1 || hints->domain->max_ep_rx_ctx > 1)
		return "ep_attr->tx_ctx_cnt or rx_ctx_cnt: only FI_EP_RDM is scalable";
	if (type == FI_EP_DGRAM && hints->ep->max_msg_size > ZRNDV_DATAGRAM_MAX)
		return "ep_attr->max_msg_size: a datagram is no longer than inject_size";
	return NULL;
}

/* Under FI_PROGRESS_CONTROL_UNIFIED no second thread may touch an endpoint. */
bool zrndv_hints_want_cm_thread(const struct zrndv_hints *hints)
{
	return hints->domain->control_progress == FI_PROGRESS_AUTO &&
	       (int)hints->domain->data_progress != ZRNDV_PROGRESS_CONTROL_UNIFIED;
}

static const char *other_reason_to_refuse(const struct zrndv_hints *hints)
{
	uint32_t format = hints->info->addr_format;

	if (format > FI_SOCKADDR_IN6 && format != ZRNDV_SOCKADDR_IP)
		return "addr_format: only zrndv's own and the IP sockaddr formats are offered";
	if (hints->ep->protocol && hints->ep->protocol != FI_PROTO_ZRNDV)
		return "ep_attr->protocol: zrndv has its own";
	if (hints->fabric->name && strcasecmp(hints->fabric->name, ZRNDV_FABRIC_NAME) &&
	    strcasecmp(hints->fabric->name, ZRNDV_SLOWER_FABRIC_NAME))
		return "fabric_attr->name: the only fabric is " ZRNDV_FABRIC_NAME;
	if ((hints->info->caps & (FI_SOURCE | FI_SOURCE_ERR)) == FI_SOURCE_ERR)
		return "caps: FI_SOURCE_ERR needs FI_SOURCE";
	return zrndv_hints_type_objection(hints);
}

bool zrndv_hints_are_met(const struct zrndv_hints *hints)
{
	const char *reason = other_reason_to_refuse(hints);

	if (reason)
		zrndv_info("refused %s", reason);
	return !reason && meets_bits(hints) && meets_limits(hints);
}

/*
 * The direction bits that one side, transmit or receive, gets for the operations in `kinds`. `all`
 * has the direction bits of both sides for those operations, `side` those of this side, and
 * `context_caps` is what the hints ask of this side's context.
 *
 * Hints that name no direction get all. A direction in fi_info's caps excludes the unnamed ones on
 * both sides, while one in a context's caps does so only on its own side.
 */
static uint64_t side_directions(const struct zrndv_hints *hints, uint64_t kinds, uint64_t all,
				uint64_t side, uint64_t context_caps)
{
	uint64_t named = (hints->info->caps | hints->tx->caps | hints->rx->caps) & all;

	if (!hints->info->caps || !named)
		return side;
	if (hints->info->caps & all || named & side)
		return named & side;
	/*
	 * Only the other side named directions. This one gets all, unless it lists other kinds
	 * only.
	 */
	return context_caps & ZRNDV_KINDS && !(context_caps & kinds) ? 0 : side;
}

static uint64_t directions(const struct zrndv_hints *hints, uint64_t kinds, uint64_t tx,
			   uint64_t rx)
{
	return side_directions(hints, kinds, tx | rx, tx, hints->tx->caps) |
	       side_directions(hints, kinds, tx | rx, rx, hints->rx->caps);
}

uint64_t zrndv_hints_caps(const struct zrndv_hints *hints)
{
	uint64_t caps = hints->info->caps ? hints->info->caps : ZRNDV_CAPS & ~ZRNDV_CAPS_ON_REQUEST;

	caps |= hints->tx->caps | hints->rx->caps | hints->domain->caps | FI_FENCE;
	if (!(caps & ZRNDV_KINDS))
		caps |= ZRNDV_KINDS;
	caps &= ~(ZRNDV_DIRECTIONS | caps_beyond(hints->ep->type));
	/* By itself, FI_EXACT_DIRECTED_RECV applies to both kinds of receive. */
	if ((caps & ZRNDV_DIRECTED_CAPS) == ZRNDV_EXACT_DIRECTED_RECV)
		caps |= FI_DIRECTED_RECV;
	if (caps & (FI_MSG | FI_TAGGED))
		caps |= directions(hints, FI_MSG | FI_TAGGED, FI_SEND, FI_RECV);
	if (caps & (FI_RMA | FI_ATOMIC))
		caps |= directions(hints, FI_RMA | FI_ATOMIC, FI_READ | FI_WRITE,
				   FI_REMOTE_READ | FI_REMOTE_WRITE);
	if (caps & FI_MSG && caps & FI_RECV)
		caps |= FI_MULTI_RECV;
	/* FI_LOCAL_COMM by itself keeps the endpoint on loopback. */
	return (caps & ZRNDV_COMM_CAPS) == FI_LOCAL_COMM ? caps : caps | ZRNDV_COMM_CAPS;
}

uint64_t zrndv_hints_optional(const struct zrndv_hints *hints)
{
	const uint64_t messages = FI_SEND | FI_RECV, rma = ZRNDV_DIRECTIONS & ~messages;
	uint64_t named = hints->info->caps | hints->tx->caps | hints->rx->caps;
	uint64_t limited = (named & messages ? messages : 0) | (named & rma ? rma : 0);
	/* The directions that the endpoint gets although the hints named only others. */
	uint64_t implied = hints->info->caps ? zrndv_hints_caps(hints) & limited & ~named : 0;
	/*
	 * `implied` has the directions that the endpoint gets although others were named instead.
	 */
	uint64_t sides = 0;

	if (implied & ZRNDV_TX_CAPS || hints->tx->caps & ZRNDV_OPTIONAL_SIDE)
		sides |= ZRNDV_TX_CAPS;
	if (implied & ZRNDV_RX_CAPS || hints->rx->caps & ZRNDV_OPTIONAL_SIDE)
		sides |= ZRNDV_RX_CAPS;
	return sides & ZRNDV_DIRECTIONS;
}
