/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A scalable endpoint's own calls: its name, its AV, its statistics, and handing out its contexts.
 * api/scalable_context.h says what it is made of.
 */
#include "api/scalable.h"

#include "api/av.h"
#include "api/bind.h"
#include "api/cq_keep.h"
#include "api/endpoint.h"
#include "api/enosys.h"
#include "api/eq.h"
#include "api/name.h"
#include "api/scalable_context.h"
#include "api/stats.h"
#include "cm/listen.h"
#include "cm/siblings.h"
#include "nic/report.h"

struct scalable {
	struct fid_ep fid;
	struct zrndv_domain *domain;
	struct zrndv_siblings *siblings;
	size_t tx_count, rx_count;
	size_t count; /* of the pairs that have been made */
	struct zrndv_context_pair *pair[ZRNDV_CONTEXTS_MAX];
};

static struct scalable *scalable_of(struct fid *fid)
{
	return zrndv_container(fid, struct scalable, fid.fid);
}

static struct zrndv_ep *first_ep(struct fid *fid)
{
	return &scalable_of(fid)->pair[0]->ep;
}

static void destroy(struct scalable *scalable)
{
	struct zrndv_ep *eps[ZRNDV_CONTEXTS_MAX];

	for (size_t i = 0; i < scalable->count; i++) {
		zrndv_cq_keep(&scalable->pair[i]->tx_cq, NULL);
		zrndv_cq_keep(&scalable->pair[i]->rx_cq, NULL);
		eps[i] = &scalable->pair[i]->ep;
	}
	zrndv_eps_destroy(eps, scalable->count);
	if (scalable->siblings)
		zrndv_siblings_free(scalable->siblings);
	free(scalable);
}

static int scalable_close(struct fid *fid)
{
	struct scalable *scalable = scalable_of(fid);
	size_t open = 0;

	if (zrndv_domain_is_inherited(scalable->domain))
		return 0;
	zrndv_domain_lock(scalable->domain);
	for (size_t i = 0; i < scalable->count; i++)
		open += (size_t)scalable->pair[i]->tx_open + scalable->pair[i]->rx_open;
	zrndv_domain_unlock(scalable->domain);
	if (open)
		return zrndv_refuse(-FI_EBUSY, "fi_close: the endpoint has %zu contexts open",
				    open);
	destroy(scalable);
	return 0;
}

static int bind_eq(struct zrndv_ep *first, struct fid *eq, uint64_t flags)
{
	int err = 0;

	zrndv_domain_lock(first->worker.domain);
	if (!first->eq || eq != &first->eq->fid.fid)
		err = zrndv_ep_bind(first, eq, flags);
	zrndv_domain_unlock(first->worker.domain);
	return err;
}

/* A program may bind the same AV or EQ again, through each context. */
static int scalable_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
	struct scalable *scalable = scalable_of(fid);
	int err = zrndv_domain_check(scalable->domain, "fi_scalable_ep_bind");
	struct zrndv_av *av;

	if (err)
		return err;
	if (other && other->fclass == FI_CLASS_EQ)
		return bind_eq(first_ep(fid), other, flags);
	av = other ? zrndv_av_in(scalable->domain, other) : NULL;
	if (!av)
		return zrndv_refuse(
			-FI_EINVAL,
			"fi_scalable_ep_bind: the object is no AV or EQ of this domain");
	zrndv_domain_lock(scalable->domain);
	for (size_t i = 0; !err && i < scalable->count; i++)
		if (scalable->pair[i]->ep.worker.av != av)
			err = zrndv_ep_bind(&scalable->pair[i]->ep, other, flags);
	zrndv_domain_unlock(scalable->domain);
	return err;
}

/* Each context is enabled by itself, before or after the endpoint, so this has nothing to do. */
static int scalable_control(struct fid *fid, int command, void *arg)
{
	if (command != FI_ENABLE)
		return zrndv_refuse(-FI_ENOSYS, "fi_control: a scalable endpoint has no command %d",
				    command);
	return zrndv_domain_check(scalable_of(fid)->domain, "fi_enable");
}

/* False in a forked child. */
static bool sum_stats(struct fid_ep *fid, struct zrndv_stats *sum)
{
	struct scalable *scalable = scalable_of(&fid->fid);
	uint64_t *total = (uint64_t *)sum;

	*sum = (struct zrndv_stats){ 0 };
	if (zrndv_domain_check(scalable->domain, "reading statistics"))
		return false;
	zrndv_domain_lock(scalable->domain);
	for (size_t i = 0; i < scalable->count; i++) {
		const uint64_t *counts = (const uint64_t *)&scalable->pair[i]->ep.worker.stats;

		for (size_t j = 0; j < sizeof(*sum) / sizeof(*total); j++)
			total[j] += counts[j];
	}
	zrndv_domain_unlock(scalable->domain);
	return true;
}

static size_t stats_paths(struct fid_ep *fid, struct fi_zrndv_path *paths, size_t count)
{
	struct zrndv_stats sum;

	return sum_stats(fid, &sum) ? zrndv_stats_paths(&sum, paths, count) : 0;
}

static size_t stats_events(struct fid_ep *fid, struct fi_zrndv_event *events, size_t count)
{
	struct zrndv_stats sum;

	return sum_stats(fid, &sum) ? zrndv_stats_events(&sum, events, count) : 0;
}

static int scalable_open_stats(struct fid *fid, const char *name, uint64_t flags, void **ops,
			       void *context)
{
	static struct fi_zrndv_ops_stats stats_ops = { sizeof(stats_ops), stats_paths,
						       stats_events };
	int err = zrndv_ep_open_stats(&first_ep(fid)->fid.fid, name, flags, ops, context);

	if (!err)
		*ops = &stats_ops;
	return err;
}

static ssize_t scalable_cancel(struct fid *fid, void *context)
{
	return zrndv_refuse(-FI_EINVAL, "fi_cancel: name the context that has the operation");
}

static int scalable_getopt(struct fid *fid, int level, int name, void *value, size_t *len)
{
	return fi_getopt(&first_ep(fid)->fid.fid, level, name, value, len);
}

static int scalable_setopt(struct fid *fid, int level, int name, const void *value, size_t len)
{
	struct scalable *scalable = scalable_of(fid);
	int err = 0;

	for (size_t i = 0; !err && i < scalable->count; i++)
		err = fi_setopt(&scalable->pair[i]->ep.fid.fid, level, name, value, len);
	return err;
}

static int check_index(const struct scalable *scalable, const char *call, int index, size_t count)
{
	if (index < 0 || (size_t)index >= count)
		return zrndv_refuse(-FI_EINVAL, "%s: index %d, of an endpoint that has %zu", call,
				    index, count);
	return zrndv_domain_check(scalable->domain, call);
}

static int scalable_tx_context(struct fid_ep *fid, int index, struct fi_tx_attr *attr,
			       struct fid_ep **tx, void *context)
{
	struct scalable *scalable = scalable_of(&fid->fid);
	int err = check_index(scalable, "fi_tx_context", index, scalable->tx_count);

	if (err)
		return err;
	zrndv_domain_lock(scalable->domain);
	err = zrndv_tx_context_open(scalable->pair[index], attr, tx, context);
	zrndv_domain_unlock(scalable->domain);
	return err;
}

static int scalable_rx_context(struct fid_ep *fid, int index, struct fi_rx_attr *attr,
			       struct fid_ep **rx, void *context)
{
	struct scalable *scalable = scalable_of(&fid->fid);
	int err = check_index(scalable, "fi_rx_context", index, scalable->rx_count);

	if (err)
		return err;
	zrndv_domain_lock(scalable->domain);
	err = zrndv_rx_context_open(scalable->pair[index], attr, rx, context);
	zrndv_domain_unlock(scalable->domain);
	return err;
}

/* Gives every worker the name on which the first listens. */
static int share_name(struct scalable *scalable)
{
	int err = 0;

	for (size_t i = 0; !err && i < scalable->count; i++)
		err = zrndv_siblings_join(scalable->siblings, &scalable->pair[i]->ep.worker.cm,
					  &scalable->pair[0]->ep.worker.cm, (unsigned int)i);
	return err;
}

static int scalable_setname(struct fid *fid, void *addr, size_t len)
{
	struct scalable *scalable = scalable_of(fid);
	int err = zrndv_domain_check(scalable->domain, "fi_setname"), shared;

	for (size_t i = 0; !err && i < scalable->count; i++)
		if (zrndv_ep_is_enabled(&scalable->pair[i]->ep))
			err = zrndv_refuse(-FI_EOPBADSTATE,
					   "fi_setname: a context has been enabled");
	if (err)
		return err;
	/* The old port must be free, since the new name may have it too. */
	for (size_t i = 1; i < scalable->count; i++)
		zrndv_listen_close(&scalable->pair[i]->ep.worker.cm);
	err = zrndv_name_ops.setname(&first_ep(fid)->fid.fid, addr, len);
	shared = share_name(scalable);
	return err ? err : shared;
}

static int scalable_getname(struct fid *fid, void *addr, size_t *len)
{
	return fi_getname(&first_ep(fid)->fid.fid, addr, len);
}

static struct fi_ops fid_ops = {
	.size = sizeof(struct fi_ops),
	.close = scalable_close,
	.bind = scalable_bind,
	.control = scalable_control,
	.ops_open = scalable_open_stats,
};

static struct fi_ops_ep ep_ops = {
	.size = sizeof(struct fi_ops_ep),
	.cancel = scalable_cancel,
	.getopt = scalable_getopt,
	.setopt = scalable_setopt,
	.tx_ctx = scalable_tx_context,
	.rx_ctx = scalable_rx_context,
	.rx_size_left = ZRNDV_ENOSYS(fi_rx_size_left),
	.tx_size_left = ZRNDV_ENOSYS(fi_tx_size_left),
};

static struct fi_ops_cm cm_ops = {
	.size = sizeof(struct fi_ops_cm),
	.setname = scalable_setname,
	.getname = scalable_getname,
	.getpeer = ZRNDV_ENOSYS(fi_getpeer),
	.connect = ZRNDV_ENOSYS(fi_connect),
	.listen = ZRNDV_ENOSYS(fi_listen),
	.accept = ZRNDV_ENOSYS(fi_accept),
	.reject = ZRNDV_ENOSYS(fi_reject),
	.shutdown = ZRNDV_ENOSYS(fi_shutdown),
	.join = ZRNDV_ENOSYS(fi_join),
};

static int make_pairs(struct scalable *scalable, const struct zrndv_hints *hints)
{
	size_t count = zrndv_max(scalable->tx_count, scalable->rx_count);
	struct zrndv_ep *ep;
	int err;

	while (scalable->count < count) {
		struct zrndv_context_pair *pair;

		err = zrndv_ep_create(scalable->domain, hints, sizeof(*pair), "fi_scalable_ep",
				      &ep);
		if (err)
			return err;
		pair = scalable->pair[scalable->count++] =
			zrndv_container(ep, struct zrndv_context_pair, ep);
		zrndv_context_pair_init(pair, &scalable->fid);
	}
	err = zrndv_ep_take_name(&scalable->pair[0]->ep, hints, "fi_scalable_ep");
	if (err || count == 1)
		return err;
	scalable->siblings =
		zrndv_siblings_new((unsigned int)count, (unsigned int)scalable->rx_count);
	err = scalable->siblings ? share_name(scalable) : -FI_ENOMEM;
	return err ? zrndv_refuse(err, "fi_scalable_ep: cannot open the contexts' listeners") : 0;
}

int zrndv_scalable_open(struct fid_domain *domain, struct fi_info *info, struct fid_ep **fid,
			void *context)
{
	struct zrndv_hints hints = zrndv_hints_of(info);
	struct scalable *scalable;
	int err;

	if (!info || (hints.ep->type != FI_EP_UNSPEC && hints.ep->type != FI_EP_RDM))
		return zrndv_refuse(-FI_EINVAL,
				    "fi_scalable_ep: it needs an fi_info for FI_EP_RDM");
	if (hints.ep->tx_ctx_cnt > ZRNDV_CONTEXTS_MAX || hints.ep->rx_ctx_cnt > ZRNDV_CONTEXTS_MAX)
		return zrndv_refuse(-FI_EINVAL,
				    "fi_scalable_ep: it has up to %d contexts of each kind, and no "
				    "shared one",
				    ZRNDV_CONTEXTS_MAX);
	scalable = malloc(sizeof(*scalable));
	if (!scalable)
		return zrndv_refuse(-FI_ENOMEM, "fi_scalable_ep: cannot allocate the endpoint");
	*scalable = (struct scalable){
		.fid = { .fid = { FI_CLASS_SEP, context, &fid_ops },
			 .ops = &ep_ops,
			 .cm = &cm_ops,
			 .msg = &zrndv_refused_msg_ops,
			 .rma = &zrndv_refused_rma_ops,
			 .tagged = &zrndv_refused_tagged_ops,
			 .atomic = &zrndv_refused_atomic_ops,
			 .collective = &zrndv_collective_ops },
		.domain = zrndv_domain_of(domain),
		.tx_count = zrndv_max(hints.ep->tx_ctx_cnt, 1),
		.rx_count = zrndv_max(hints.ep->rx_ctx_cnt, 1),
	};
	err = make_pairs(scalable, &hints);
	if (err)
		destroy(scalable);
	else
		*fid = &scalable->fid;
	return err;
}
