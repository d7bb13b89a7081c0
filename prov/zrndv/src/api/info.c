/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * fi_getinfo: an fi_info for each interface that meets a program's hints, which api/hints.c checks.
 *
 * The second half of this file deals with handles, the `fabric` and `domain` pointers in an
 * fi_info. In hints, they restrict the answer to that open object. In an answer, they tell the
 * program of an open object that it could use again.
 */
#include "api/info.h"

#include "api/addresses.h"
#include "api/handles.h"
#include "api/nic_attr.h"
#include "base/log.h"
#include "cm/handshake.h"

/*
 * The default tx_attr->size and rx_attr->size. It is no limit, but programs size their pools by it.
 */
enum { QUEUE_SIZE = 4096 };
/* A mem_tag_format of 64 fields of one bit each, which says that any ignore mask works. */
#define ANY_TAG_FORMAT UINT64_C(0xaaaaaaaaaaaaaaaa)

static uint64_t or_else(uint64_t asked, uint64_t otherwise)
{
	return asked ? asked : otherwise;
}

static void fill_contexts(struct fi_info *info, const struct zrndv_hints *hints)
{
	struct fi_tx_attr *tx = info->tx_attr;
	struct fi_rx_attr *rx = info->rx_attr;
	uint64_t optional = zrndv_hints_optional(hints);

	tx->caps = (info->caps & ZRNDV_TX_CAPS) | (optional & FI_SEND ? ZRNDV_OPTIONAL_SIDE : 0);
	rx->caps = (info->caps & ZRNDV_RX_CAPS) | (optional & FI_RECV ? ZRNDV_OPTIONAL_SIDE : 0);
	tx->op_flags = hints->tx->op_flags;
	rx->op_flags = hints->rx->op_flags;
	tx->msg_order = rx->msg_order =
		ZRNDV_FREE_ORDERS | hints->tx->msg_order | hints->rx->msg_order;
	tx->size = or_else(hints->tx->size, QUEUE_SIZE);
	rx->size = or_else(hints->rx->size, QUEUE_SIZE);
	tx->iov_limit = rx->iov_limit = tx->rma_iov_limit = ZRNDV_IOV_MAX;
	tx->inject_size = ZRNDV_INJECT_MAX;
	tx->tclass = hints->tx->tclass;
}

static void fill_endpoint(struct fi_ep_attr *ep, const struct zrndv_hints *hints)
{
	ep->type = or_else(hints->ep->type, FI_EP_RDM);
	ep->protocol = FI_PROTO_ZRNDV;
	ep->protocol_version = ZRNDV_WIRE_VERSION;
	ep->max_msg_size = ep->type == FI_EP_DGRAM ? ZRNDV_DATAGRAM_MAX : ZRNDV_MSG_MAX;
	/* Order holds at any size, for which a program may write -1. */
	ep->max_order_raw_size = zrndv_max(hints->ep->max_order_raw_size, ZRNDV_MSG_MAX);
	ep->max_order_war_size = zrndv_max(hints->ep->max_order_war_size, ZRNDV_MSG_MAX);
	ep->max_order_waw_size = zrndv_max(hints->ep->max_order_waw_size, ZRNDV_MSG_MAX);
	ep->mem_tag_format = or_else(hints->ep->mem_tag_format, ANY_TAG_FORMAT);
	ep->tx_ctx_cnt = or_else(hints->ep->tx_ctx_cnt, 1);
	ep->rx_ctx_cnt = or_else(hints->ep->rx_ctx_cnt, 1);
}

/*
 * Some programs, such as Open MPI, use scalable or shared contexts wherever they see them offered.
 * That gains nothing for one thread, so the limits are shown only if hints or the user ask for
 * them.
 */
static void fill_context_limits(struct fi_info *info, const struct fi_domain_attr *asked,
				bool always)
{
	struct fi_domain_attr *domain = info->domain_attr;

	if (!always && !(info->caps & FI_NAMED_RX_CTX) && info->ep_attr->tx_ctx_cnt == 1 &&
	    info->ep_attr->rx_ctx_cnt == 1 && asked->max_ep_tx_ctx <= 1 &&
	    asked->max_ep_rx_ctx <= 1 && !asked->max_ep_stx_ctx && !asked->max_ep_srx_ctx)
		return;
	if (info->ep_attr->type == FI_EP_RDM)
		domain->max_ep_tx_ctx = domain->max_ep_rx_ctx = ZRNDV_CONTEXTS_MAX;
	domain->max_ep_stx_ctx = domain->max_ep_srx_ctx = ZRNDV_OBJECTS_MAX;
}

/*
 * The mr_mode to answer with. Its bits say what the program can put up with, and zrndv needs none
 * of them. But FI_MR_BASIC and FI_MR_SCALABLE, from before API 1.5, are demands, and so are kept.
 */
static int mr_mode(int asked)
{
	asked &= ~FI_MR_LOCAL;
	return asked == ZRNDV_MR_BASIC || asked == ZRNDV_MR_SCALABLE ? asked : 0;
}

static void fill_domain(struct fi_domain_attr *domain, const struct fi_domain_attr *asked,
			const struct zrndv_params *params)
{
	domain->threading = or_else(asked->threading, FI_THREAD_SAFE);
	domain->control_progress = or_else(asked->control_progress, FI_PROGRESS_AUTO);
	domain->data_progress = params->auto_progress ?
					FI_PROGRESS_AUTO :
					or_else(asked->data_progress, FI_PROGRESS_MANUAL);
	domain->resource_mgmt = or_else(asked->resource_mgmt, FI_RM_ENABLED);
	domain->av_type = asked->av_type;
	domain->mr_mode = mr_mode(asked->mr_mode);
	domain->mr_key_size = domain->cq_data_size = sizeof(uint64_t);
	domain->cq_cnt = domain->cntr_cnt = domain->mr_cnt = ZRNDV_OBJECTS_MAX;
	domain->ep_cnt = domain->tx_ctx_cnt = domain->rx_ctx_cnt = ZRNDV_OBJECTS_MAX;
	domain->max_ep_tx_ctx = domain->max_ep_rx_ctx = domain->mr_iov_limit = 1;
	domain->max_err_data = ZRNDV_ERR_DATA_MAX;
	domain->tclass = asked->tclass;
	zrndv_fill_domain_tail(domain);
}

static bool copy_name(uint32_t format, const struct zrndv_name *name, void **addr, size_t *len)
{
	*len = zrndv_name_write(format, name, NULL, 0);
	*addr = malloc(*len);
	return *addr && zrndv_name_write(format, name, *addr, *len);
}

static bool copy_key(const uint8_t *key, size_t size, uint8_t **copy, size_t *copy_size)
{
	if (!key || !size)
		return true;
	*copy_size = size;
	*copy = malloc(size);
	return *copy && memcpy(*copy, key, size);
}

/* Narrows FI_SOCKADDR to one family if it can, so that the program knows an address's size. */
static uint32_t addr_format(uint32_t asked, const struct zrndv_addresses *addresses)
{
	int family = zrndv_name_family(&addresses->source);

	if (zrndv_format_plain(asked) != FI_SOCKADDR)
		return asked;
	if (addresses->has_dest && zrndv_name_family(&addresses->dest) != family)
		return FI_SOCKADDR;
	return family == AF_INET ? FI_SOCKADDR_IN : FI_SOCKADDR_IN6;
}

/* Fills in the strings, addresses and keys, which fi_freeinfo frees. False if memory runs out. */
static bool fill_allocated(struct fi_info *info, const struct zrndv_hints *hints,
			   const struct zrndv_addresses *addresses)
{
	struct fi_domain_attr *domain = info->domain_attr;
	struct fi_ep_attr *ep = info->ep_attr;
	bool slower = hints->fabric->name ? strcasecmp(hints->fabric->name, ZRNDV_FABRIC_NAME) :
					    addresses->iface.slower;

	info->fabric_attr->name = strdup(slower ? ZRNDV_SLOWER_FABRIC_NAME : ZRNDV_FABRIC_NAME);
	domain->name = strdup(addresses->iface.name);
	info->nic = zrndv_nic_attr_new(&addresses->iface);
	return info->fabric_attr->name && domain->name && info->nic &&
	       copy_name(info->addr_format, &addresses->source, &info->src_addr,
			 &info->src_addrlen) &&
	       (!addresses->has_dest || copy_name(info->addr_format, &addresses->dest,
						  &info->dest_addr, &info->dest_addrlen)) &&
	       copy_key(hints->ep->auth_key, hints->ep->auth_key_size, &ep->auth_key,
			&ep->auth_key_size) &&
	       copy_key(hints->domain->auth_key, hints->domain->auth_key_size, &domain->auth_key,
			&domain->auth_key_size);
}

/* The bits of an mr_mode that change what keys and remote addresses mean. */
static int addressing_bits(int mode)
{
	return mode & (FI_MR_VIRT_ADDR | FI_MR_PROV_KEY | ZRNDV_MR_BASIC);
}

/* Whether a program with these hints could use the open domain. Its name is not compared. */
static bool domain_serves(const struct zrndv_domain_record *domain, const struct zrndv_hints *hints)
{
	const struct fi_domain_attr *asked = hints->domain;
	uint32_t format = zrndv_format_plain(hints->addr_format);
	int modes = addressing_bits(domain->mr_mode);

	if (format && format != zrndv_format_plain(domain->addr_format) &&
	    !(format == FI_SOCKADDR && domain->addr_format))
		return false;
	if (asked->data_progress == FI_PROGRESS_AUTO && domain->progress != FI_PROGRESS_AUTO)
		return false;
	if (domain->progress == ZRNDV_PROGRESS_CONTROL_UNIFIED && asked->data_progress &&
	    asked->data_progress != domain->progress)
		return false;
	if (domain->threading == FI_THREAD_DOMAIN && asked->threading &&
	    asked->threading != FI_THREAD_DOMAIN)
		return false;
	return !(modes & ~asked->mr_mode) &&
	       (mr_mode(asked->mr_mode) != ZRNDV_MR_BASIC || modes & ZRNDV_MR_BASIC);
}

/* Under FI_HOOK the program's handles are libfabric's wrappers, and ours are of no use to it. */
static bool is_hooked(void)
{
	const char *hooks = getenv("FI_HOOK");

	return hooks && *hooks;
}

/*
 * Decides whether a handle that zrndv cannot use is ignored (true) or makes fi_getinfo fail, and
 * logs `reason`. Hints that name our fabric are usually a copy of an earlier answer, with handles
 * that the program never chose and may have closed since.
 */
static bool ignores_handle(const struct zrndv_hints *hints, const char *reason)
{
	bool ignored = hints->fabric->name || is_hooked();

	zrndv_info("%s %s", ignored ? "ignored" : "refused", reason);
	return ignored;
}

/*
 * Looks up the fabric and domain handles in the hints, and records them in `open`. A domain also
 * fixes the hints' addr_format and domain name. False if fi_getinfo has to fail.
 */
static bool read_handles(struct zrndv_hints *hints, struct zrndv_domain_record *open)
{
	struct fid_fabric *fabric = hints->fabric->fabric;
	struct zrndv_domain_record domain;

	*open = (struct zrndv_domain_record){ .fabric = fabric ? zrndv_fabric_find(fabric) : NULL };
	if (fabric && !open->fabric &&
	    !ignores_handle(hints, "fabric_attr->fabric: it is not an open fabric of zrndv"))
		return false;
	if (!hints->domain->domain)
		return true;
	if (!zrndv_fabric_find_domain(hints->domain->domain, &domain))
		return ignores_handle(hints,
				      "domain_attr->domain: it is not an open domain of zrndv");
	if (!domain_serves(&domain, hints) || (open->fabric && open->fabric != domain.fabric))
		return ignores_handle(hints,
				      "domain_attr->domain: it has another fabric, addr_format, "
				      "threading, progress or mr_mode than the hints");
	if (*domain.name && hints->domain_name && strcmp(domain.name, hints->domain_name) != 0) {
		zrndv_info("refused domain_attr->name: the domain in the hints is %s", domain.name);
		return false;
	}
	*open = domain;
	hints->addr_format = domain.addr_format;
	if (*open->name)
		hints->domain_name = open->name;
	return true;
}

struct domain_search {
	const struct zrndv_hints *hints;
	const struct fid_fabric *fabric; /* NULL for any */
	const struct fi_info *answer;
};

static bool fits_answer(const struct zrndv_domain_record *domain, const void *arg)
{
	const struct domain_search *search = arg;
	const struct fi_info *answer = search->answer;

	return (!search->fabric || search->fabric == domain->fabric) &&
	       !strcmp(domain->name, answer->domain_attr->name) &&
	       domain->addr_format == answer->addr_format &&
	       addressing_bits(domain->mr_mode) == addressing_bits(answer->domain_attr->mr_mode) &&
	       domain_serves(domain, search->hints);
}

/* Puts the hints' handles into the answer, or else those of the first open objects that fit it. */
static void fill_handles(struct fi_info *info, const struct zrndv_hints *hints,
			 struct zrndv_domain_record *open)
{
	struct fi_domain_attr *domain = info->domain_attr;

	if (open->fid) {
		/* Attributes that the hints leave unspecified are those of the open domain. */
		if (!hints->domain->threading && open->threading)
			domain->threading = open->threading;
		if (!hints->domain->data_progress && domain->data_progress != FI_PROGRESS_AUTO)
			domain->data_progress = or_else(open->progress, FI_PROGRESS_MANUAL);
		if (addressing_bits(open->mr_mode))
			domain->mr_mode = open->mr_mode;
	} else {
		zrndv_fabric_first_domain(
			fits_answer, &(struct domain_search){ hints, open->fabric, info }, open);
	}
	domain->domain = open->fid;
	info->fabric_attr->fabric = open->fabric ? open->fabric : zrndv_fabric_find(NULL);
}

/* One entry of the answer. NULL if there is no memory. */
static struct fi_info *make_entry(uint32_t version, const struct zrndv_hints *hints,
				  const struct zrndv_params *params,
				  const struct zrndv_addresses *addresses,
				  struct zrndv_domain_record open)
{
	struct fi_info *info = fi_allocinfo();

	if (!info)
		return NULL;
	info->caps = zrndv_hints_caps(hints);
	if (params->offer_contexts && !hints->info->caps &&
	    or_else(hints->ep->type, FI_EP_RDM) == FI_EP_RDM)
		info->caps |= FI_NAMED_RX_CTX;
	info->addr_format = addr_format(hints->addr_format, addresses);
	fill_contexts(info, hints);
	fill_endpoint(info->ep_attr, hints);
	fill_domain(info->domain_attr, hints->domain, params);
	fill_context_limits(info, hints->domain, params->offer_contexts);
	info->domain_attr->caps = info->caps & ZRNDV_DOMAIN_CAPS;
	if (!fill_allocated(info, hints, addresses)) {
		fi_freeinfo(info);
		return NULL;
	}
	/* Before API 1.5, an mr_mode of 0 is no valid answer. FI_MR_SCALABLE means the same. */
	if (zrndv_api_before_1_5(version) && !info->domain_attr->mr_mode)
		info->domain_attr->mr_mode = ZRNDV_MR_SCALABLE;
	if (!is_hooked())
		fill_handles(info, hints, &open);
	return info;
}

int zrndv_getinfo(uint32_t version, const char *node, const char *service, uint64_t flags,
		  const struct fi_info *asked, struct fi_info **answer)
{
	struct zrndv_hints hints = zrndv_hints_of(asked);
	struct zrndv_domain_record open;
	struct zrndv_params params;
	struct zrndv_addresses addresses;
	struct zrndv_ifaces ifaces;
	struct fi_info **next = answer;
	int err = 0;

	if (!zrndv_hints_are_met(&hints))
		return -FI_ENODATA;
	if (asked && asked->domain_attr && zrndv_asks_newer_features(asked->domain_attr)) {
		zrndv_info("refused domain_attr->max_ep_auth_key or max_group_id: the limit is 0");
		return -FI_ENODATA;
	}
	if (!read_handles(&hints, &open) || zrndv_params_read(&params) ||
	    !zrndv_addresses_take_tclass(&hints, &params) ||
	    zrndv_addresses_resolve(&addresses, &hints, node, service, flags) ||
	    zrndv_addresses_list(&addresses, &hints, &params, &ifaces))
		return -FI_ENODATA;
	zrndv_info("chose the interface %s: %s", ifaces.iface->name, ifaces.iface->why);

	for (size_t i = 0; i < ifaces.count && !err; i++) {
		struct zrndv_addresses own = addresses;

		zrndv_addresses_take(&own, &hints, &ifaces, i);
		*next = make_entry(version, &hints, &params, &own, open);
		if (*next)
			next = &(*next)->next;
		else
			err = -FI_ENOMEM;
	}
	free(ifaces.iface);
	if (err) {
		fi_freeinfo(*answer);
		*answer = NULL;
	}
	return err;
}
