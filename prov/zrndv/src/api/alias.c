/* SPDX-License-Identifier: BSD-2-Clause */
/* fi_ep_alias, and an alias's control calls. Its data calls are in alias_calls.c. */
#include "api/alias.h"

#include <rdma/fi_cm.h>

#include "api/alias_calls.h"
#include "api/enosys.h"
#include "api/hints.h"

static struct zrndv_alias *alias_of(struct fid *fid)
{
	return zrndv_container(fid, struct zrndv_alias, fid.fid);
}

static struct fid *base_of(struct fid *fid)
{
	return &alias_of(fid)->base->fid;
}

int zrndv_control_defaults(uint64_t *tx, uint64_t *rx, uint64_t more, bool set, uint64_t *flags)
{
	uint64_t direction = flags ? *flags & (FI_TRANSMIT | FI_RECV) : 0;
	uint64_t allowed = more | (direction == FI_RECV ? ZRNDV_RX_DEFAULTS : ZRNDV_TX_DEFAULTS);
	uint64_t *defaults = direction == FI_RECV ? rx : tx;

	if (direction != FI_TRANSMIT && direction != FI_RECV)
		return zrndv_refuse(-FI_EINVAL, "fi_control: name either FI_TRANSMIT or FI_RECV");
	if (!set) {
		*flags = *defaults;
		return 0;
	}
	if (*flags & ~direction & ~allowed)
		return zrndv_refuse(-FI_EBADFLAGS, "fi_control: operation flags %#" PRIx64, *flags);
	*defaults = *flags & ~direction;
	return 0;
}

static int control_defaults(struct zrndv_alias *alias, bool set, uint64_t *flags)
{
	return zrndv_control_defaults(&alias->tx_flags, &alias->rx_flags,
				      alias->ctx->caps & FI_TRIGGER, set, flags);
}

/* Makes an alias that is like `parent`, but for the flags that `arg` gives. */
static int open_like(const struct zrndv_alias *parent, struct fi_alias *arg)
{
	struct zrndv_alias *alias;
	int err = 0;

	if (!arg || !arg->fid)
		return zrndv_refuse(-FI_EINVAL, "fi_ep_alias: there is no place for the alias");
	alias = malloc(sizeof(*alias));
	if (!alias)
		return zrndv_refuse(-FI_ENOMEM, "fi_ep_alias: cannot allocate the alias");
	*alias = *parent;
	if (arg->flags)
		err = control_defaults(alias, true, &arg->flags);
	if (err) {
		free(alias);
		return err;
	}
	alias->ctx->aliases++;
	*arg->fid = &alias->fid.fid;
	return 0;
}

int zrndv_alias_open(struct zrndv_ep *ep, struct fid_ep *base, struct zrndv_ctx *ctx,
		     struct fi_alias *arg)
{
	struct zrndv_alias parent = { .tx_flags = ep->tx.ctx.default_flags,
				      .rx_flags = ep->rx.ctx.default_flags };

	assert(zrndv_domain_is_locked(ep->worker.domain));
	zrndv_alias_init(&parent, base, ctx, base->fid.context);
	return open_like(&parent, arg);
}

static int alias_control(struct fid *fid, int command, void *arg)
{
	struct zrndv_alias *alias = alias_of(fid);
	struct zrndv_domain *domain = alias->ctx->worker->domain;
	int err;

	if (command != FI_ALIAS && command != FI_GETOPSFLAG && command != FI_SETOPSFLAG)
		return fi_control(base_of(fid), command, arg);
	err = zrndv_domain_check(domain, "fi_control");
	if (err)
		return err;
	zrndv_domain_lock(domain);
	err = command == FI_ALIAS ? open_like(alias, arg) :
				    control_defaults(alias, command == FI_SETOPSFLAG, arg);
	zrndv_domain_unlock(domain);
	return err;
}

static int alias_close(struct fid *fid)
{
	struct zrndv_alias *alias = alias_of(fid);
	struct zrndv_domain *domain = alias->ctx->worker->domain;

	if (zrndv_domain_is_inherited(domain))
		return 0;
	zrndv_domain_lock(domain);
	alias->ctx->aliases--;
	zrndv_domain_unlock(domain);
	free(alias);
	return 0;
}

static int alias_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
	return fi_ep_bind(alias_of(fid)->base, other, flags);
}

static struct fi_zrndv_ops_stats *stats_of(struct fid_ep *base)
{
	void *ops;

	return fi_open_ops(&base->fid, FI_ZRNDV_STATS_OPS, 0, &ops, NULL) ? NULL : ops;
}

static size_t stats_paths(struct fid_ep *fid, struct fi_zrndv_path *paths, size_t count)
{
	struct fid_ep *base = zrndv_alias_of(fid)->base;

	return stats_of(base)->paths(base, paths, count);
}

static size_t stats_events(struct fid_ep *fid, struct fi_zrndv_event *events, size_t count)
{
	struct fid_ep *base = zrndv_alias_of(fid)->base;

	return stats_of(base)->events(base, events, count);
}

int zrndv_alias_open_stats(struct fid *fid, const char *name, uint64_t flags, void **ops,
			   void *context)
{
	static struct fi_zrndv_ops_stats stats_ops = { sizeof(stats_ops), stats_paths,
						       stats_events };
	int err = fi_open_ops(base_of(fid), name, flags, ops, context);

	if (!err)
		*ops = &stats_ops;
	return err;
}

static ssize_t alias_cancel(struct fid *fid, void *context)
{
	return fi_cancel(base_of(fid), context);
}

static int alias_getopt(struct fid *fid, int level, int name, void *value, size_t *len)
{
	return fi_getopt(base_of(fid), level, name, value, len);
}

static int alias_setopt(struct fid *fid, int level, int name, const void *value, size_t len)
{
	return fi_setopt(base_of(fid), level, name, value, len);
}

static int alias_setname(struct fid *fid, void *addr, size_t len)
{
	return fi_setname(base_of(fid), addr, len);
}

static int alias_getname(struct fid *fid, void *addr, size_t *len)
{
	return fi_getname(base_of(fid), addr, len);
}

static int alias_getpeer(struct fid_ep *fid, void *addr, size_t *len)
{
	return fi_getpeer(zrndv_alias_of(fid)->base, addr, len);
}

static int alias_connect(struct fid_ep *fid, const void *addr, const void *data, size_t len)
{
	return fi_connect(zrndv_alias_of(fid)->base, addr, data, len);
}

static int alias_accept(struct fid_ep *fid, const void *data, size_t len)
{
	return fi_accept(zrndv_alias_of(fid)->base, data, len);
}

static int alias_shutdown(struct fid_ep *fid, uint64_t flags)
{
	return fi_shutdown(zrndv_alias_of(fid)->base, flags);
}

static struct fi_ops fid_ops = {
	.size = sizeof(struct fi_ops),
	.close = alias_close,
	.bind = alias_bind,
	.control = alias_control,
	.ops_open = zrndv_alias_open_stats,
};

static struct fi_ops_ep ep_ops = {
	.size = sizeof(struct fi_ops_ep),
	.cancel = alias_cancel,
	.getopt = alias_getopt,
	.setopt = alias_setopt,
	.tx_ctx = ZRNDV_ENOSYS(fi_tx_context),
	.rx_ctx = ZRNDV_ENOSYS(fi_rx_context),
	.rx_size_left = ZRNDV_ENOSYS(fi_rx_size_left),
	.tx_size_left = ZRNDV_ENOSYS(fi_tx_size_left),
};

static struct fi_ops_cm cm_ops = {
	.size = sizeof(struct fi_ops_cm),
	.setname = alias_setname,
	.getname = alias_getname,
	.getpeer = alias_getpeer,
	.connect = alias_connect,
	.listen = ZRNDV_ENOSYS(fi_listen),
	.accept = alias_accept,
	.reject = ZRNDV_ENOSYS(fi_reject),
	.shutdown = alias_shutdown,
	.join = ZRNDV_ENOSYS(fi_join),
};

void zrndv_alias_init(struct zrndv_alias *alias, struct fid_ep *base, struct zrndv_ctx *ctx,
		      void *context)
{
	alias->base = base;
	alias->ctx = ctx;
	alias->fid = (struct fid_ep){
		.fid = { base->fid.fclass, context, &fid_ops },
		.ops = &ep_ops,
		.cm = &cm_ops,
		.msg = &zrndv_alias_msg_ops,
		.rma = &zrndv_alias_rma_ops,
		.tagged = &zrndv_alias_tagged_ops,
		.atomic = &zrndv_alias_atomic_ops,
		.collective = &zrndv_collective_ops,
	};
}
