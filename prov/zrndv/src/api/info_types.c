/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Hints that name no endpoint type get every type that suits them, FI_EP_RDM first.
 *
 * Utility providers get FI_EP_RDM only. ofi_rxm and ofi_rxd would build their own FI_EP_RDM on our
 * other types, and libfabric ranks such layered entries first: a program that asks for zrndv would
 * get a slower stack, and not be told.
 */
#include "api/info_types.h"

#include "api/hints.h"
#include "api/info.h"
#include "base/log.h"

/* libfabric sets this private flag, in 1.17 as in 2.x, when a utility provider looks for a core. */
#define CORE_PROVIDERS_ONLY (1ULL << 59)

/*
 * A connection is set up by reading its EQ, so control progress is automatic only on request. The
 * handle may be a passive endpoint, whose name fi_endpoint then takes over.
 */
static void finish_connected(const struct zrndv_hints *hints, struct fi_info *list)
{
	for (struct fi_info *info = list; info; info = info->next) {
		if (info->ep_attr->type != FI_EP_MSG)
			continue;
		info->handle = hints->info->handle;
		if (!hints->domain->control_progress)
			info->domain_attr->control_progress = info->domain_attr->data_progress;
	}
}

/* Appends the entries of one further type, if that suits the hints. */
static int append(uint32_t version, const char *node, const char *service, uint64_t flags,
		  const struct zrndv_hints *hints, enum fi_ep_type type, struct fi_info *list)
{
	struct fi_info typed = *hints->info;
	struct fi_ep_attr attr = *hints->ep;
	struct zrndv_hints view;
	int err;

	attr.type = type;
	typed.ep_attr = &attr;
	view = zrndv_hints_of(&typed);
	if (zrndv_hints_type_objection(&view))
		return 0;
	while (list->next)
		list = list->next;
	err = zrndv_getinfo(version, node, service, flags, &typed, &list->next);
	return err == -FI_ENODATA ? 0 : err;
}

int zrndv_getinfo_of_types(uint32_t version, const char *node, const char *service, uint64_t flags,
			   const struct fi_info *asked, struct fi_info **answer)
{
	struct zrndv_hints hints = zrndv_hints_of(asked);
	bool for_utility = flags & CORE_PROVIDERS_ONLY;
	int err;

	/* They ask within every fi_getinfo, so logging the refusal would mislead the user. */
	if (for_utility && hints.ep->type != FI_EP_UNSPEC && hints.ep->type != FI_EP_RDM)
		return -FI_ENODATA;
	if ((hints.info->caps | hints.rx->caps) & ZRNDV_CAPS_OF_API_2 &&
	    version < FI_VERSION(2, 0)) {
		zrndv_info("refused caps: bits 45, 46 and 48 are offered from API 2.0 on");
		return -FI_ENODATA;
	}
	err = zrndv_getinfo(version, node, service, flags, asked, answer);
	if (err)
		return err;
	if (!for_utility && hints.ep->type == FI_EP_UNSPEC) {
		err = append(version, node, service, flags, &hints, FI_EP_MSG, *answer);
		err = err ? err :
			    append(version, node, service, flags, &hints, FI_EP_DGRAM, *answer);
	}
	finish_connected(&hints, *answer);
	if (err) {
		fi_freeinfo(*answer);
		*answer = NULL;
	}
	return err;
}
