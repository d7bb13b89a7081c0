/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A worker's VCs for named receive contexts. fi_rx_addr puts a context's index in the top bits of
 * an address. Each context is a worker of its own, and so has a VC of its own here.
 */
#ifndef ZRNDV_CORE_CONTEXT_VCS_H
#define ZRNDV_CORE_CONTEXT_VCS_H

#include "core/worker.h"

/* Whether the address names a context other than the first. */
static inline bool zrndv_names_context(const struct zrndv_av *av, fi_addr_t addr)
{
	return av->rx_ctx_bits && addr >> (64 - av->rx_ctx_bits);
}

/* Makes the VC for such an address, which is not known yet. */
int zrndv_context_vc_make(struct zrndv_worker *worker, fi_addr_t addr, struct zrndv_vc **vc);
/* zrndv_vc_forget for all further contexts of an entry of the AV. */
void zrndv_context_vcs_forget(struct zrndv_worker *worker, fi_addr_t addr);
/* The worker has closed. */
void zrndv_context_vcs_free(struct zrndv_worker *worker);

#endif
