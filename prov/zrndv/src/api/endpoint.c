/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * An endpoint's control calls: fi_endpoint, fi_control, fi_cancel, the options, and fi_close.
 * Closing lingers: for up to FI_ZRNDV_LINGER it goes on sending the messages that the program was
 * told had been sent. Bindings are in bind.c, and the endpoint's name is in name.c.
 */
#include "api/endpoint.h"

#include <sched.h>

#include "api/alias.h"
#include "api/bind.h"
#include "api/block.h"
#include "api/calls.h"
#include "api/enosys.h"
#include "api/name.h"
#include "api/shared_bind.h"
#include "api/stats.h"
#include "base/lines.h"
#include "base/log.h"
#include "core/context_vcs.h"
#include "nic/report.h"
#include "proto/cancel.h"
#include "proto/lifecycle.h"
#include "proto/progress.h"
#include "proto/trigger_start.h"

/* A lingering close polls without a pause for LINGER_SPIN, and then once every LINGER_SLEEP. */
#define LINGER_SPIN ZRNDV_MS
#define LINGER_SLEEP (100 * ZRNDV_US)

enum { MIN_MULTI_RECV = 64 }; /* the default of FI_OPT_MIN_MULTI_RECV */

/* The peer that a close waits for may be an endpoint of this domain that only this thread polls. */
static void poll_other_workers(struct zrndv_ep *ep)
{
	struct zrndv_worker *other;

	TAILQ_FOREACH(other, &ep->worker.domain->workers, entry) {
		if (other->closing)
			continue;
		zrndv_progress_once(other);
		if (other->sleepers)
			zrndv_wait_rearm(other);
	}
}

static bool step_all(struct zrndv_ep **eps, size_t count, zrndv_linger_fn *step)
{
	bool sent = true;

	for (size_t i = 0; i < count; i++)
		sent &= !zrndv_ep_is_enabled(eps[i]) || step(&eps[i]->worker);
	return sent;
}

void zrndv_eps_linger(struct zrndv_ep **eps, size_t count, zrndv_linger_fn *step)
{
	struct zrndv_ep *ep = eps[0];
	uint64_t start = zrndv_now(), now = start;
	bool sent, lost = false;

	while (!(sent = step_all(eps, count, step)) && now - start < ep->worker.params.linger) {
		poll_other_workers(ep);
		zrndv_domain_unlock(ep->worker.domain);
		if (now - start < LINGER_SPIN)
			sched_yield();
		else
			zrndv_sleep_on(-1, now + LINGER_SLEEP);
		zrndv_domain_lock(ep->worker.domain);
		now = zrndv_now();
	}
	for (size_t i = 0; i < count; i++)
		lost |= eps[i]->worker.lost_at_close;
	if ((!sent || lost) && ep->type != FI_EP_DGRAM)
		zrndv_alert("an endpoint closed with messages unsent: a peer %s",
			    sent ? "could not be reached" :
				   "did not take them within FI_ZRNDV_LINGER");
}

void zrndv_ep_linger(struct zrndv_ep *ep)
{
	zrndv_eps_linger(&ep, 1, zrndv_worker_linger);
}

static void close_worker(struct zrndv_ep *ep)
{
	struct zrndv_domain *domain = ep->worker.domain;

	if (zrndv_ep_is_enabled(ep))
		TAILQ_REMOVE(&domain->workers, &ep->worker, entry);
	zrndv_worker_close(&ep->worker);
	zrndv_triggers_close(&ep->worker);
	zrndv_context_vcs_free(&ep->worker);
	zrndv_shared_unbind(ep);
	if (ep->worker.av)
		ep->worker.av->users--;
	zrndv_lock_ref_set(&ep->worker.lock, NULL);
	domain->users--;
}

void zrndv_eps_destroy(struct zrndv_ep **eps, size_t count)
{
	struct zrndv_domain *domain;
	bool paused;

	if (!count)
		return;
	domain = eps[0]->worker.domain;
	/* Lingering may wait for another thread, which a close in a fork handler must not block. */
	paused = zrndv_fork_pause();
	zrndv_domain_lock(domain);
	for (size_t i = 0; i < count; i++) {
		zrndv_ep_unbind(eps[i]);
		zrndv_worker_stop(&eps[i]->worker);
	}
	zrndv_eps_linger(eps, count, zrndv_worker_linger);
	for (size_t i = 0; i < count; i++)
		close_worker(eps[i]);
	zrndv_domain_unlock(domain);
	zrndv_fork_resume(paused);
	for (size_t i = 0; i < count; i++) {
		if (eps[i]->worker.params.stats)
			zrndv_stats_print(&eps[i]->worker.stats);
		free(eps[i]);
	}
}

int zrndv_ep_close(struct zrndv_ep *ep, void (*destroy)(struct zrndv_ep *ep))
{
	bool busy;

	if (zrndv_domain_is_inherited(ep->worker.domain))
		return 0;
	zrndv_lock_acquire(&ep->worker.lock);
	busy = ep->rx.ctx.aliases;
	zrndv_lock_release(&ep->worker.lock);
	if (busy)
		return zrndv_refuse(-FI_EBUSY, "fi_close: the endpoint has an alias open");
	destroy(ep);
	return 0;
}

static void destroy_plain(struct zrndv_ep *ep)
{
	zrndv_eps_destroy(&ep, 1);
}

static int ep_close(struct fid *fid)
{
	return zrndv_ep_close(zrndv_ep_of(fid), destroy_plain);
}

int zrndv_ep_bind_fid(struct fid *fid, struct fid *other, uint64_t flags)
{
	struct zrndv_ep *ep = zrndv_ep_of(fid);
	int err = zrndv_domain_check(ep->worker.domain, "fi_ep_bind");

	if (err)
		return err;
	if (!other)
		return zrndv_refuse(-FI_EINVAL, "fi_ep_bind: the object is NULL");
	zrndv_domain_lock(ep->worker.domain);
	err = zrndv_ep_bind(ep, other, flags);
	zrndv_domain_unlock(ep->worker.domain);
	return err;
}

static int control_defaults(struct zrndv_ep *ep, bool set, uint64_t *flags)
{
	int err = zrndv_control_defaults(&ep->tx.ctx.default_flags, &ep->rx.ctx.default_flags, 0,
					 set, flags);

	zrndv_ep_apply_defaults(ep);
	return err;
}

int zrndv_ep_control(struct fid *fid, int command, void *arg)
{
	struct zrndv_ep *ep = zrndv_ep_of(fid);
	int err = zrndv_domain_check(ep->worker.domain,
				     command == FI_ENABLE ? "fi_enable" : "fi_control");

	if (err)
		return err;
	zrndv_domain_lock(ep->worker.domain);
	if (command == FI_ENABLE)
		err = zrndv_ep_enable(ep);
	else if (command == FI_ALIAS)
		err = zrndv_alias_open(ep, &ep->fid, &ep->rx.ctx, arg);
	else if (command == FI_GETOPSFLAG || command == FI_SETOPSFLAG)
		err = control_defaults(ep, command == FI_SETOPSFLAG, arg);
	else
		err = zrndv_refuse(-FI_ENOSYS, "fi_control: an endpoint has no command %d",
				   command);
	zrndv_domain_unlock(ep->worker.domain);
	return err;
}

static bool cancel_receive(struct zrndv_rx_ctx *rx, void *context)
{
	rx = rx->shared ? rx->shared->rx : rx;
	return zrndv_cancel_receive(rx, context) || zrndv_trigger_cancel(&rx->ctx, context);
}

/* It locks as a control call: even under FI_THREAD_DOMAIN it may come from a second thread. */
ssize_t zrndv_ep_cancel(struct zrndv_ep *ep, uint64_t sides, void *context)
{
	int err = zrndv_domain_check(ep->worker.domain, "fi_cancel");
	bool found;

	if (err)
		return err;
	zrndv_lock_acquire(&ep->worker.lock);
	/* A member that is not enabled does not have its shared context's lock yet. */
	found = sides & FI_RECV && ep->rx.ctx.enabled && cancel_receive(&ep->rx, context);
	if (!found && sides & FI_TRANSMIT && !zrndv_trigger_cancel(&ep->tx.ctx, context))
		zrndv_cancel_op(&ep->tx, context);
	if (ep->worker.sleepers)
		zrndv_wait_rearm(&ep->worker);
	zrndv_lock_release(&ep->worker.lock);
	return 0;
}

static ssize_t ep_cancel(struct fid *fid, void *context)
{
	return zrndv_ep_cancel(zrndv_ep_of(fid), FI_TRANSMIT | FI_RECV, context);
}

static int check_option(const struct zrndv_ep *ep, const char *call, int level, int name)
{
	if (level != FI_OPT_ENDPOINT || name != FI_OPT_MIN_MULTI_RECV)
		return zrndv_refuse(-FI_ENOPROTOOPT, "%s: option %d of level %d is not offered",
				    call, name, level);
	return zrndv_domain_check(ep->worker.domain, call);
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
	zrndv_lock_acquire(&ep->worker.lock);
	memcpy(value, &ep->rx.min_multi_recv, sizeof(size_t));
	zrndv_lock_release(&ep->worker.lock);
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
	zrndv_lock_acquire(&ep->worker.lock);
	memcpy(&ep->rx.min_multi_recv, value, len);
	zrndv_lock_release(&ep->worker.lock);
	return 0;
}

static struct fi_ops fid_ops = {
	.size = sizeof(struct fi_ops),
	.close = ep_close,
	.bind = zrndv_ep_bind_fid,
	.control = zrndv_ep_control,
	.ops_open = zrndv_ep_open_stats,
};

static struct fi_ops_ep ep_ops = {
	.size = sizeof(struct fi_ops_ep),
	.cancel = ep_cancel,
	.getopt = ep_getopt,
	.setopt = ep_setopt,
	.tx_ctx = ZRNDV_ENOSYS(fi_tx_context),
	.rx_ctx = ZRNDV_ENOSYS(fi_rx_context),
	.rx_size_left = ZRNDV_ENOSYS(fi_rx_size_left),
	.tx_size_left = ZRNDV_ENOSYS(fi_tx_size_left),
};

/* The auth key is the endpoint's own, or else its domain's, or else FI_ZRNDV_AUTH_KEY. */
static int open_worker(struct zrndv_ep *ep, const struct fi_ep_attr *attr)
{
	if (attr->auth_key && attr->auth_key_size)
		return zrndv_worker_open(&ep->worker, &ep->tx, &ep->rx, attr->auth_key,
					 attr->auth_key_size);
	if (ep->worker.domain->auth_key_len)
		return zrndv_worker_open(&ep->worker, &ep->tx, &ep->rx, ep->worker.domain->auth_key,
					 ep->worker.domain->auth_key_len);
	return zrndv_worker_open(&ep->worker, &ep->tx, &ep->rx, ep->worker.params.auth_key,
				 strlen(ep->worker.params.auth_key));
}

static void init(struct zrndv_ep *ep, const struct zrndv_hints *hints)
{
	ep->fid = (struct fid_ep){
		.fid = { FI_CLASS_EP, NULL, &fid_ops },
		.ops = &ep_ops,
		.cm = &zrndv_name_ops,
		.msg = &zrndv_msg_ops,
		.rma = &zrndv_rma_ops,
		.tagged = zrndv_hints_caps(hints) & ZRNDV_TAGGED_MULTI_RECV ?
				  &zrndv_tagged_multi_ops :
				  &zrndv_tagged_ops,
		.atomic = &zrndv_atomic_ops,
		.collective = &zrndv_collective_ops,
	};
	ep->tx.ctx.caps = ep->rx.ctx.caps = zrndv_hints_caps(hints);
	ep->optional = zrndv_hints_optional(hints);
	ep->tx.ctx.default_flags = hints->tx->op_flags;
	ep->rx.ctx.default_flags = hints->rx->op_flags;
	ep->tx.order = hints->tx->msg_order | hints->rx->msg_order;
	ep->tx.orders_rma = ep->tx.order & ~ZRNDV_FREE_ORDERS;
	ep->rx.ctx.never_inline = ep->rx.ctx.caps & ZRNDV_EXACT_DIRECTED_RECV;
	ep->rx.min_multi_recv = MIN_MULTI_RECV;
	ep->type = hints->ep->type ? hints->ep->type : FI_EP_RDM;
	ep->addr_format = zrndv_format_plain(hints->info->addr_format);
	TAILQ_INIT(&ep->worker.triggers.due);
	TAILQ_INIT(&ep->worker.triggers.waiting);
	TAILQ_INIT(&ep->worker.triggers.started);
}

int zrndv_ep_create(struct zrndv_domain *domain, const struct zrndv_hints *hints, size_t size,
		    const char *call, struct zrndv_ep **made)
{
	struct zrndv_params params;
	struct zrndv_ep *ep;
	int err = zrndv_domain_check(domain, call);

	if (err)
		return err;
	if (!zrndv_hints_are_met(hints))
		return zrndv_refuse(-FI_EINVAL, "%s: info asks for more than zrndv offers", call);
	if (zrndv_params_read(&params))
		return zrndv_refuse(-FI_EINVAL, "%s: an FI_ZRNDV_ variable is invalid", call);
	ep = zrndv_lines_alloc(size);
	if (!ep)
		return zrndv_refuse(-FI_ENOMEM, "%s: cannot allocate the endpoint", call);
	err = zrndv_domain_hold(domain);
	if (err) {
		free(ep);
		return err;
	}
	if (zrndv_locks_assign(&domain->lock, &ep->worker.lock, domain->lock_per_worker)) {
		zrndv_domain_put(domain);
		free(ep);
		return zrndv_refuse(-FI_ENOMEM, "%s: cannot allocate the endpoint's lock", call);
	}
	ep->worker.domain = domain;
	ep->worker.params = params;
	init(ep, hints);
	err = open_worker(ep, hints->ep);
	if (err) {
		zrndv_eps_destroy(&ep, 1);
		return zrndv_refuse(err, "%s: cannot open the listener", call);
	}
	*made = ep;
	return 0;
}

int zrndv_ep_take_name(struct zrndv_ep *ep, const struct zrndv_hints *hints, const char *call)
{
	struct zrndv_addresses addresses;
	int err;

	if (zrndv_addresses_read(&addresses, hints))
		return zrndv_refuse(-FI_EINVAL, "%s: info holds an invalid address", call);
	err = zrndv_ep_listen(ep, &addresses, hints);
	return err ? zrndv_refuse(err, "%s: cannot open the listener", call) : 0;
}

int zrndv_ep_open(struct fid_domain *domain, struct fi_info *info, struct fid_ep **fid,
		  void *context)
{
	struct zrndv_hints hints = zrndv_hints_of(info);
	struct zrndv_ep *ep;
	int err;

	if (!info)
		return zrndv_refuse(-FI_EINVAL, "fi_endpoint: info is NULL");
	err = zrndv_ep_create(zrndv_domain_of(domain), &hints, sizeof(*ep), "fi_endpoint", &ep);
	if (err)
		return err;
	err = zrndv_ep_take_name(ep, &hints, "fi_endpoint");
	if (err) {
		zrndv_eps_destroy(&ep, 1);
		return err;
	}
	ep->fid.fid.context = context;
	*fid = &ep->fid;
	return 0;
}
