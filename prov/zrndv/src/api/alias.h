/* SPDX-License-Identifier: BSD-2-Clause */
/* An alias: a second fid_ep for an endpoint or a context, with default flags of its own. */
#ifndef ZRNDV_API_ALIAS_H
#define ZRNDV_API_ALIAS_H

#include "api/object.h"

struct zrndv_alias {
	struct fid_ep fid;
	struct fid_ep *base;   /* to which it passes every call */
	struct zrndv_ctx *ctx; /* of `base`, which counts it in `aliases` */
	uint64_t tx_flags, rx_flags;
};

static inline struct zrndv_alias *zrndv_alias_of(struct fid_ep *fid)
{
	return zrndv_container(fid, struct zrndv_alias, fid);
}

/* Fills in an alias's fid, so that a caller may replace some of the tables. */
void zrndv_alias_init(struct zrndv_alias *alias, struct fid_ep *base, struct zrndv_ctx *ctx,
		      void *context);
/* The `ops_open` of any struct zrndv_alias. */
int zrndv_alias_open_stats(struct fid *fid, const char *name, uint64_t flags, void **ops,
			   void *context);

/* fi_control's FI_ALIAS for `base`, which is a fid of `ep`. The caller holds the domain's locks. */
int zrndv_alias_open(struct zrndv_ep *ep, struct fid_ep *base, struct zrndv_ctx *ctx,
		     struct fi_alias *arg);

/*
 * fi_control's FI_GETOPSFLAG and FI_SETOPSFLAG, for default flags that are kept in *tx and *rx.
 * `more` has the flags that are allowed beyond those of an endpoint.
 */
int zrndv_control_defaults(uint64_t *tx, uint64_t *rx, uint64_t more, bool set, uint64_t *flags);

#endif
