/* SPDX-License-Identifier: BSD-2-Clause */
/* Growing and clearing the tables of struct zrndv_context_vcs. */
#include "core/context_vcs.h"

#include "core/vc.h"

/* The place for a VC, in a table that is made or grown if need be. NULL if there is no memory. */
static struct zrndv_vc **slot_for(struct zrndv_worker *worker, size_t context, size_t index)
{
	struct zrndv_context_vcs *vcs = worker->context_vcs;
	size_t have, count = worker->av->capacity;
	struct zrndv_vc **grown;

	if (!vcs) {
		vcs = worker->context_vcs = calloc(1, sizeof(*vcs));
		if (!vcs)
			return NULL;
		vcs->shift = 64 - worker->av->rx_ctx_bits;
	}
	have = vcs->context[context].count;
	if (index >= have) {
		grown = reallocarray(vcs->context[context].vc, count, sizeof(struct zrndv_vc *));
		if (!grown)
			return NULL;
		memset(grown + have, 0, (count - have) * sizeof(struct zrndv_vc *));
		vcs->context[context].vc = grown;
		vcs->context[context].count = count;
	}
	return &vcs->context[context].vc[index];
}

int zrndv_context_vc_make(struct zrndv_worker *worker, fi_addr_t addr, struct zrndv_vc **vc)
{
	unsigned int shift = 64 - worker->av->rx_ctx_bits;
	fi_addr_t context = addr >> shift, index = addr - (context << shift);
	const struct zrndv_name *endpoint = zrndv_av_name(worker->av, index);
	struct zrndv_name name;
	struct zrndv_peer *peer;
	struct zrndv_vc **slot;

	if (!endpoint || context >= ZRNDV_CONTEXTS_MAX)
		return -FI_EINVAL;
	name = *endpoint;
	name.context = (uint8_t)context;
	slot = slot_for(worker, context, index);
	peer = slot ? zrndv_peer_get(&worker->cm, &name) : NULL;
	if (!peer)
		return -FI_ENOMEM;
	*vc = *slot = zrndv_vc_of(peer);
	return 0;
}

void zrndv_context_vcs_forget(struct zrndv_worker *worker, fi_addr_t addr)
{
	struct zrndv_context_vcs *vcs = worker->context_vcs;

	for (size_t i = 1; vcs && i < ZRNDV_CONTEXTS_MAX; i++) {
		if (addr >= vcs->context[i].count || !vcs->context[i].vc[addr])
			continue;
		zrndv_peer_forget(&vcs->context[i].vc[addr]->peer);
		vcs->context[i].vc[addr] = NULL;
	}
}

void zrndv_context_vcs_free(struct zrndv_worker *worker)
{
	for (size_t i = 1; worker->context_vcs && i < ZRNDV_CONTEXTS_MAX; i++)
		free(worker->context_vcs->context[i].vc);
	free(worker->context_vcs);
}
