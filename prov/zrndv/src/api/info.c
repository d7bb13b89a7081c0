/* SPDX-License-Identifier: BSD-2-Clause */
#include "api/info.h"

#include "api/addresses.h"
#include "api/fabric.h"
#include "base/log.h"
#include "cm/greeting.h"

/* No queue has a hard limit. Programs size their own pools by this. */
enum { QUEUE_SIZE = 4096 };
/* 64 fields of one bit each: any mask works. */
#define ANY_TAG_FORMAT UINT64_C(0xaaaaaaaaaaaaaaaa)

static uint64_t or_else(uint64_t asked, uint64_t otherwise)
{
	return asked ? asked : otherwise;
}

static void fill_queues(struct fi_info *info, const struct zrndv_hints *wish)
{
	struct fi_tx_attr *tx = info->tx_attr;
	struct fi_rx_attr *rx = info->rx_attr;
	uint64_t optional = zrndv_hints_optional(wish);

	tx->caps = (info->caps & ZRNDV_TX_CAPS) | (optional & FI_SEND ? ZRNDV_OPTIONAL_SIDE : 0);
	rx->caps = (info->caps & ZRNDV_RX_CAPS) | (optional & FI_RECV ? ZRNDV_OPTIONAL_SIDE : 0);
	tx->op_flags = wish->tx->op_flags;
	rx->op_flags = wish->rx->op_flags;
	tx->msg_order = rx->msg_order =
		ZRNDV_FREE_ORDERS | wish->tx->msg_order | wish->rx->msg_order;
	tx->size = or_else(wish->tx->size, QUEUE_SIZE);
	rx->size = or_else(wish->rx->size, QUEUE_SIZE);
	tx->iov_limit = rx->iov_limit = tx->rma_iov_limit = ZRNDV_IOV_MAX;
	tx->inject_size = ZRNDV_INJECT_MAX;
	tx->tclass = wish->tx->tclass;
}

static void fill_endpoint(struct fi_ep_attr *ep, const struct zrndv_hints *wish)
{
	ep->type = FI_EP_RDM;
	ep->protocol = FI_PROTO_ZRNDV;
	ep->protocol_version = ZRNDV_WIRE_VERSION;
	ep->max_msg_size = ZRNDV_MSG_MAX;
	/* Order holds at any size, for which a program may write -1. */
	ep->max_order_raw_size = zrndv_max(wish->ep->max_order_raw_size, ZRNDV_MSG_MAX);
	ep->max_order_war_size = zrndv_max(wish->ep->max_order_war_size, ZRNDV_MSG_MAX);
	ep->max_order_waw_size = zrndv_max(wish->ep->max_order_waw_size, ZRNDV_MSG_MAX);
	ep->mem_tag_format = or_else(wish->ep->mem_tag_format, ANY_TAG_FORMAT);
	ep->tx_ctx_cnt = ep->rx_ctx_cnt = 1;
}

/* No bit is required. Only the two old modes are requests, and not offers. */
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

/* An answer that leaves the family open would leave the size of its addresses open too. */
static uint32_t addr_format(uint32_t asked, const struct zrndv_addresses *place)
{
	int family = zrndv_name_family(&place->source);

	if (zrndv_format_plain(asked) != FI_SOCKADDR)
		return asked;
	if (place->has_dest && zrndv_name_family(&place->dest) != family)
		return FI_SOCKADDR;
	return family == AF_INET ? FI_SOCKADDR_IN : FI_SOCKADDR_IN6;
}

/* The parts that fi_freeinfo frees. */
static bool fill_owned(struct fi_info *info, const struct zrndv_hints *wish,
		       const struct zrndv_addresses *place)
{
	struct fi_domain_attr *domain = info->domain_attr;
	struct fi_ep_attr *ep = info->ep_attr;

	info->fabric_attr->name = strdup(ZRNDV_FABRIC_NAME);
	domain->name = strdup(place->iface.name);
	return info->fabric_attr->name && domain->name &&
	       copy_name(info->addr_format, &place->source, &info->src_addr, &info->src_addrlen) &&
	       (!place->has_dest || copy_name(info->addr_format, &place->dest, &info->dest_addr,
					      &info->dest_addrlen)) &&
	       copy_key(wish->ep->auth_key, wish->ep->auth_key_size, &ep->auth_key,
			&ep->auth_key_size) &&
	       copy_key(wish->domain->auth_key, wish->domain->auth_key_size, &domain->auth_key,
			&domain->auth_key_size);
}

/* The bits of an mr_mode that change what keys and remote addresses mean. */
static int addressing(int mode)
{
	return mode & (FI_MR_VIRT_ADDR | FI_MR_PROV_KEY | ZRNDV_MR_BASIC);
}

/* Whether a program with these hints could use the open domain. Its name is not compared. */
static bool serves(const struct zrndv_domain_record *domain, const struct zrndv_hints *wish)
{
	const struct fi_domain_attr *asked = wish->domain;
	uint32_t format = zrndv_format_plain(wish->addr_format);
	int modes = addressing(domain->mr_mode);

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
 * Whether a handle that zrndv cannot use is ignored, and not refused. Hints that name our fabric
 * are usually an earlier answer, with handles that the program never chose and may have closed.
 */
static bool passes_over(const struct zrndv_hints *wish, const char *objection)
{
	bool passed = wish->fabric->name || is_hooked();

	zrndv_info("%s %s", passed ? "ignored" : "refused", objection);
	return passed;
}

/* Restricts the wish to the open fabric and domain in the hints, and notes them in `open`. */
static bool take_handles(struct zrndv_hints *wish, struct zrndv_domain_record *open)
{
	struct fid_fabric *fabric = wish->fabric->fabric;
	struct zrndv_domain_record domain;

	*open = (struct zrndv_domain_record){ .fabric = fabric ? zrndv_fabric_find(fabric) : NULL };
	if (fabric && !open->fabric &&
	    !passes_over(wish, "fabric_attr->fabric: it is not an open fabric of zrndv"))
		return false;
	if (!wish->domain->domain)
		return true;
	if (!zrndv_fabric_find_domain(wish->domain->domain, &domain))
		return passes_over(wish, "domain_attr->domain: it is not an open domain of zrndv");
	if (!serves(&domain, wish) || (open->fabric && open->fabric != domain.fabric))
		return passes_over(wish, "domain_attr->domain: it has another fabric, addr_format, "
					 "threading, progress or mr_mode than the hints");
	if (*domain.name && wish->domain_name && strcmp(domain.name, wish->domain_name) != 0) {
		zrndv_info("refused domain_attr->name: the domain in the hints is %s", domain.name);
		return false;
	}
	*open = domain;
	wish->addr_format = domain.addr_format;
	if (*open->name)
		wish->domain_name = open->name;
	return true;
}

struct domain_search {
	const struct zrndv_hints *wish;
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
	       addressing(domain->mr_mode) == addressing(answer->domain_attr->mr_mode) &&
	       serves(domain, search->wish);
}

/* Gives back the handles in the hints, or else those of the first open objects that fit. */
static void fill_handles(struct fi_info *info, const struct zrndv_hints *wish,
			 struct zrndv_domain_record *open)
{
	struct fi_domain_attr *domain = info->domain_attr;

	if (open->fid) {
		/* What the hints leave open is as that domain has it. */
		if (!wish->domain->threading && open->threading)
			domain->threading = open->threading;
		if (!wish->domain->data_progress && domain->data_progress != FI_PROGRESS_AUTO)
			domain->data_progress = or_else(open->progress, FI_PROGRESS_MANUAL);
		if (addressing(open->mr_mode))
			domain->mr_mode = open->mr_mode;
	} else {
		zrndv_fabric_first_domain(
			fits_answer, &(struct domain_search){ wish, open->fabric, info }, open);
	}
	domain->domain = open->fid;
	info->fabric_attr->fabric = open->fabric ? open->fabric : zrndv_fabric_find(NULL);
}

int zrndv_getinfo(uint32_t version, const char *node, const char *service, uint64_t flags,
		  const struct fi_info *hints, struct fi_info **answer)
{
	struct zrndv_hints wish = zrndv_hints_of(hints);
	struct zrndv_domain_record open;
	struct zrndv_params params;
	struct zrndv_addresses place;
	struct fi_info *info;

	if (!zrndv_hints_are_met(&wish))
		return -FI_ENODATA;
	if (hints && hints->domain_attr && zrndv_asks_newer_features(hints->domain_attr)) {
		zrndv_info("refused domain_attr->max_ep_auth_key or max_group_id: the limit is 0");
		return -FI_ENODATA;
	}
	if (!take_handles(&wish, &open) || zrndv_params_read(&params) ||
	    zrndv_addresses_resolve(&place, &wish, node, service, flags) ||
	    zrndv_addresses_settle(&place, &wish, &params))
		return -FI_ENODATA;
	zrndv_info("chose the interface %s: %s", place.iface.name, place.iface.why);

	info = fi_allocinfo();
	if (!info)
		return -FI_ENOMEM;
	info->caps = zrndv_hints_caps(&wish);
	info->addr_format = addr_format(wish.addr_format, &place);
	fill_queues(info, &wish);
	fill_endpoint(info->ep_attr, &wish);
	fill_domain(info->domain_attr, wish.domain, &params);
	info->domain_attr->caps = info->caps & ZRNDV_DOMAIN_CAPS;
	if (!fill_owned(info, &wish, &place)) {
		fi_freeinfo(info);
		return -FI_ENOMEM;
	}
	/* Those versions have no value for "no requirement", but this one means the same. */
	if (zrndv_api_before_1_5(version) && !info->domain_attr->mr_mode)
		info->domain_attr->mr_mode = ZRNDV_MR_SCALABLE;
	if (!is_hooked())
		fill_handles(info, &wish, &open);
	*answer = info;
	return 0;
}
