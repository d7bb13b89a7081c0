/* SPDX-License-Identifier: BSD-2-Clause */
#include "api/endpoint.h"

#include <sched.h>

#include "api/bind.h"
#include "api/block.h"
#include "api/calls.h"
#include "api/declined.h"
#include "api/name.h"
#include "api/stats.h"
#include "base/log.h"
#include "proto/cancel.h"
#include "proto/engine.h"
#include "proto/progress.h"

/* A lingering close polls for the first of these, and then naps for the second between polls. */
#define LINGER_SPIN ZRNDV_MS
#define LINGER_NAP (100 * ZRNDV_US)

enum { MIN_MULTI_RECV = 64 };

/* Whoever we wait for may be an endpoint that only this thread polls. */
static void poll_neighbours(struct zrndv_ep *ep)
{
	struct zrndv_ep *other;

	TAILQ_FOREACH(other, &ep->domain->endpoints, entry) {
		if (other->closing)
			continue;
		zrndv_progress_once(other);
		if (other->sleepers)
			zrndv_wait_rearm(other);
	}
}

static void linger(struct zrndv_ep *ep)
{
	uint64_t start = zrndv_now(), now = start;
	bool sent;

	while (!(sent = zrndv_engine_linger(ep)) && now - start < ep->params.linger) {
		poll_neighbours(ep);
		zrndv_domain_unlock(ep->domain);
		if (now - start < LINGER_SPIN)
			sched_yield();
		else
			zrndv_sleep_on(-1, now + LINGER_NAP);
		zrndv_domain_lock(ep->domain);
		now = zrndv_now();
	}
	if (!sent || ep->gave_up)
		zrndv_alert("an endpoint closed with messages unsent: a peer %s",
			    sent ? "could not be reached" :
				   "did not take them within FI_ZRNDV_LINGER");
}

static void destroy(struct zrndv_ep *ep)
{
	struct zrndv_domain *domain = ep->domain;
	/* Lingering may wait for an endpoint that another thread drives. */
	bool paused = zrndv_fork_pause();

	zrndv_domain_lock(domain);
	zrndv_ep_unbind(ep);
	zrndv_engine_stop(ep);
	if (ep->enabled) {
		linger(ep);
		TAILQ_REMOVE(&domain->endpoints, ep, entry);
	}
	zrndv_engine_close(ep);
	if (ep->av)
		ep->av->users--;
	domain->users--;
	zrndv_domain_unlock(domain);
	zrndv_fork_resume(paused);
	if (ep->params.stats)
		zrndv_stats_print(&ep->stats);
	free(ep);
}

static int ep_close(struct fid *fid)
{
	struct zrndv_ep *ep = zrndv_ep_of(fid);

	if (!zrndv_domain_is_inherited(ep->domain))
		destroy(ep);
	return 0;
}

static int ep_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
	struct zrndv_ep *ep = zrndv_ep_of(fid);
	int err = zrndv_domain_check(ep->domain, "fi_ep_bind");

	if (err)
		return err;
	if (!other)
		return zrndv_refuse(-FI_EINVAL, "fi_ep_bind: the object is NULL");
	zrndv_domain_lock(ep->domain);
	err = zrndv_ep_bind(ep, other, flags);
	zrndv_domain_unlock(ep->domain);
	return err;
}

static int control_defaults(struct zrndv_ep *ep, bool set, uint64_t *flags)
{
	uint64_t direction = flags ? *flags & (FI_TRANSMIT | FI_RECV) : 0;
	uint64_t *defaults = direction == FI_RECV ? &ep->rx_defaults : &ep->tx_defaults;

	if (direction != FI_TRANSMIT && direction != FI_RECV)
		return zrndv_refuse(-FI_EINVAL, "fi_control: name either FI_TRANSMIT or FI_RECV");
	if (!set) {
		*flags = *defaults;
		return 0;
	}
	if (*flags & ~direction & ~(direction == FI_RECV ? ZRNDV_RX_DEFAULTS : ZRNDV_TX_DEFAULTS))
		return zrndv_refuse(-FI_EBADFLAGS, "fi_control: operation flags %#" PRIx64, *flags);
	*defaults = *flags & ~direction;
	zrndv_ep_apply_defaults(ep);
	return 0;
}

static int ep_control(struct fid *fid, int command, void *arg)
{
	struct zrndv_ep *ep = zrndv_ep_of(fid);
	int err = zrndv_domain_check(ep->domain, command == FI_ENABLE ? "fi_enable" : "fi_control");

	if (err)
		return err;
	zrndv_domain_lock(ep->domain);
	if (command == FI_ENABLE)
		err = zrndv_ep_enable(ep);
	else if (command == FI_GETOPSFLAG || command == FI_SETOPSFLAG)
		err = control_defaults(ep, command == FI_SETOPSFLAG, arg);
	else
		err = zrndv_refuse(-FI_ENOSYS, "fi_control: an endpoint has no command %d",
				   command);
	zrndv_domain_unlock(ep->domain);
	return err;
}

/* A control call, since it may come from a second thread while the first waits. */
static ssize_t ep_cancel(struct fid *fid, void *context)
{
	struct zrndv_ep *ep = zrndv_ep_of(fid);
	int err = zrndv_domain_check(ep->domain, "fi_cancel");

	if (err)
		return err;
	zrndv_domain_lock(ep->domain);
	zrndv_cancel(ep, context);
	if (ep->sleepers)
		zrndv_wait_rearm(ep);
	zrndv_domain_unlock(ep->domain);
	return 0;
}

static int check_option(const struct zrndv_ep *ep, const char *call, int level, int name)
{
	if (level != FI_OPT_ENDPOINT || name != FI_OPT_MIN_MULTI_RECV)
		return zrndv_refuse(-FI_ENOPROTOOPT, "%s: option %d of level %d is not offered",
				    call, name, level);
	return zrndv_domain_check(ep->domain, call);
}

static int ep_getopt(struct fid *fid, int level, int name, void *value, size_t *len)
{
	struct zrndv_ep *ep = zrndv_ep_of(fid);
	int err = check_option(ep, "fi_getopt", level, name);
	size_t room;

	if (err)
		return err;
	room = *len;
	*len = sizeof(size_t);
	if (room < sizeof(size_t))
		return zrndv_refuse(-FI_ETOOSMALL, "fi_getopt: the value is a size_t");
	zrndv_domain_lock(ep->domain);
	memcpy(value, &ep->min_multi_recv, sizeof(size_t));
	zrndv_domain_unlock(ep->domain);
	return 0;
}

static int ep_setopt(struct fid *fid, int level, int name, const void *value, size_t len)
{
	struct zrndv_ep *ep = zrndv_ep_of(fid);
	int err = check_option(ep, "fi_setopt", level, name);

	if (err)
		return err;
	if (len != sizeof(size_t))
		return zrndv_refuse(-FI_EINVAL, "fi_setopt: the value is a size_t");
	zrndv_domain_lock(ep->domain);
	memcpy(&ep->min_multi_recv, value, len);
	zrndv_domain_unlock(ep->domain);
	return 0;
}

static struct fi_ops fid_ops = {
	.size = sizeof(struct fi_ops),
	.close = ep_close,
	.bind = ep_bind,
	.control = ep_control,
	.ops_open = zrndv_ep_open_stats,
};

static struct fi_ops_ep ep_ops = {
	.size = sizeof(struct fi_ops_ep),
	.cancel = ep_cancel,
	.getopt = ep_getopt,
	.setopt = ep_setopt,
	.tx_ctx = ZRNDV_DECLINE(fi_tx_context),
	.rx_ctx = ZRNDV_DECLINE(fi_rx_context),
	.rx_size_left = ZRNDV_DECLINE(fi_rx_size_left),
	.tx_size_left = ZRNDV_DECLINE(fi_tx_size_left),
};

/* The key is the endpoint's own, or else its domain's, or else the user's. */
static int open_engine(struct zrndv_ep *ep, const struct fi_ep_attr *attr)
{
	if (attr->auth_key && attr->auth_key_size)
		return zrndv_engine_open(ep, attr->auth_key, attr->auth_key_size);
	if (ep->domain->key_len)
		return zrndv_engine_open(ep, ep->domain->key, ep->domain->key_len);
	return zrndv_engine_open(ep, ep->params.auth_key, strlen(ep->params.auth_key));
}

static void init(struct zrndv_ep *ep, const struct zrndv_wish *wish, void *context)
{
	ep->fid = (struct fid_ep){
		.fid = { FI_CLASS_EP, context, &fid_ops },
		.ops = &ep_ops,
		.cm = &zrndv_name_ops,
		.msg = &zrndv_msg_ops,
		.rma = &zrndv_rma_ops,
		.tagged = &zrndv_tagged_ops,
		.atomic = &zrndv_atomic_ops,
		.collective = &zrndv_collective_ops,
	};
	ep->caps = zrndv_offer_caps(wish);
	ep->optional = zrndv_offer_optional(wish);
	ep->tx_defaults = wish->tx->op_flags;
	ep->rx_defaults = wish->rx->op_flags;
	ep->orders_rma = (wish->tx->msg_order | wish->rx->msg_order) & ~ZRNDV_FREE_ORDERS;
	ep->min_multi_recv = MIN_MULTI_RECV;
	ep->addr_format = zrndv_format_plain(wish->info->addr_format);
}

int zrndv_ep_open(struct fid_domain *domain_fid, struct fi_info *info, struct fid_ep **fid,
		  void *context)
{
	struct zrndv_domain *domain = zrndv_domain_of(domain_fid);
	struct zrndv_wish wish = zrndv_wish_of(info);
	struct zrndv_params params;
	struct zrndv_place place;
	struct zrndv_ep *ep;
	int err = zrndv_domain_check(domain, "fi_endpoint");

	if (err)
		return err;
	if (!info)
		return zrndv_refuse(-FI_EINVAL, "fi_endpoint: info is NULL");
	if (!zrndv_offer_meets(&wish))
		return zrndv_refuse(-FI_EINVAL,
				    "fi_endpoint: info asks for more than zrndv offers");
	if (zrndv_params_read(&params))
		return zrndv_refuse(-FI_EINVAL, "fi_endpoint: an FI_ZRNDV_ variable is invalid");
	if (zrndv_place_read(&place, &wish))
		return zrndv_refuse(-FI_EINVAL, "fi_endpoint: info holds an invalid address");
	ep = calloc(1, sizeof(*ep));
	if (!ep)
		return zrndv_refuse(-FI_ENOMEM, "fi_endpoint: cannot allocate the endpoint");
	err = zrndv_domain_hold(domain);
	if (err) {
		free(ep);
		return err;
	}
	ep->domain = domain;
	ep->params = params;
	init(ep, &wish, context);
	err = open_engine(ep, wish.ep);
	if (!err)
		err = zrndv_ep_listen(ep, &place, &wish);
	if (err) {
		destroy(ep);
		return zrndv_refuse(err, "fi_endpoint: cannot open the listener");
	}
	*fid = &ep->fid;
	return 0;
}
