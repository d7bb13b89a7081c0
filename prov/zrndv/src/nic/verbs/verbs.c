/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The verbs NIC's entry points, and the descriptors of its two transports. This file passes each
 * call on to the ports, and to their RC and UD.
 */
#include <stdlib.h>
#include <sys/epoll.h>

#include "base/fd.h"
#include "nic/verbs/migrate.h"
#include "nic/verbs/rc.h"
#include "nic/verbs/ud.h"

/*
 * How often the registration caches are swept. A registration of memory that the program has
 * unmapped keeps the old pages pinned until then.
 */
#define SWEEP_EVERY (10 * ZRNDV_MS)
/* The least time between two migrations that we begin. */
#define REVIEW_EVERY (100 * ZRNDV_MS)
/* A migration may wait for room on a socket, or for a transfer to end, and neither wakes a sleeper.
 */
#define MIGRATION_RETRY (10 * ZRNDV_MS)

/* A link that delivers a frame then owes a credit, so it is scheduled to return it. */
static bool deliver_deferred(struct zrndv_verbs_port *port)
{
	struct zrndv_verbs_link *link;
	bool any = false;

	ZRNDV_FOREACH_SAFE(link, &port->deferring, deferring) {
		if (!zrndv_verbs_deliver_deferred(link))
			continue;
		any = true;
		if (link->link.transport == ZRNDV_RC)
			zrndv_rc_schedule(zrndv_rc_link_of(&link->link));
		else
			zrndv_ud_schedule(zrndv_ud_link_of(&link->link), true);
	}
	return any;
}

static bool verbs_poll(struct zrndv_nic *nic)
{
	struct zrndv_verbs_nic *verbs = zrndv_verbs_nic_of(nic);
	bool has_events = nic->readable, any = false;

	nic->readable = false;
	for (struct zrndv_verbs_port *port = verbs->ports; port; port = port->next) {
		if (zrndv_unlikely(has_events))
			zrndv_verbs_port_read_events(port);
		zrndv_mr_cache_catch_up(&port->cache);
		any |= deliver_deferred(port);
		any |= port->rc && zrndv_rc_poll(port->rc);
		any |= port->ud && zrndv_ud_poll(port->ud);
	}
	if (zrndv_unlikely(!TAILQ_EMPTY(&verbs->migrations))) {
		verbs->migration_due = false;
		zrndv_verbs_migrations_poll(verbs);
	}
	return any;
}

static void verbs_flush(struct zrndv_nic *nic)
{
	for (struct zrndv_verbs_port *port = zrndv_verbs_nic_of(nic)->ports; port;
	     port = port->next) {
		if (port->rc)
			zrndv_rc_flush(port->rc);
		if (port->ud)
			zrndv_ud_flush(port->ud);
	}
}

/* Also closes each port that has become unusable, once its last link has gone. */
static void sweep(struct zrndv_verbs_nic *verbs)
{
	for (struct zrndv_verbs_port **at = &verbs->ports, *port; (port = *at);) {
		zrndv_mr_cache_sweep(&port->cache);
		for (size_t i = 0; i < ZRNDV_COUNT(port->deferred_pools); i++)
			zrndv_pool_shrink(&port->deferred_pools[i]);
		if (port->fatal)
			zrndv_verbs_port_read_events(port);
		if (port->fatal && !port->link_count) {
			*at = port->next;
			zrndv_verbs_port_close(port);
		} else {
			at = &port->next;
		}
	}
}

static void verbs_tick(struct zrndv_nic *nic, uint64_t now)
{
	struct zrndv_verbs_nic *verbs = zrndv_verbs_nic_of(nic);

	if (now - verbs->swept_at > SWEEP_EVERY) {
		verbs->swept_at = now;
		sweep(verbs);
	}
	if (verbs->busiest && now - verbs->reviewed_at > REVIEW_EVERY) {
		verbs->reviewed_at = now;
		zrndv_verbs_promote_busiest(verbs, now);
	}
	for (struct zrndv_verbs_port *port = verbs->ports; port; port = port->next) {
		if (port->rc)
			zrndv_rc_tick(port->rc, now);
		if (port->ud)
			zrndv_ud_tick(port->ud, now);
	}
}

static bool verbs_arm(struct zrndv_nic *nic, uint64_t *wake_at)
{
	struct zrndv_verbs_nic *verbs = zrndv_verbs_nic_of(nic);

	if (!TAILQ_EMPTY(&verbs->migrations)) {
		if (verbs->migration_due)
			return false;
		*wake_at = zrndv_min(*wake_at, zrndv_now() + MIGRATION_RETRY);
	}
	for (struct zrndv_verbs_port *port = verbs->ports; port; port = port->next) {
		/* Events of an earlier sleep would end the next one at once. */
		zrndv_verbs_port_read_events(port);
		if (port->fatal)
			continue;
		if (!TAILQ_EMPTY(&port->deferring) ||
		    (port->rc && !zrndv_rc_arm(port->rc, wake_at)) ||
		    (port->ud && !zrndv_ud_arm(port->ud, wake_at)))
			return false;
	}
	return true;
}

static void verbs_withdraw(struct zrndv_nic *nic, const struct zrndv_nic_region *region)
{
	for (struct zrndv_verbs_port *port = zrndv_verbs_nic_of(nic)->ports; port;
	     port = port->next) {
		zrndv_mr_cache_forget(&port->cache, region);
		if (port->ud)
			zrndv_ud_free_idle_staging(port->ud);
	}
}

static void verbs_destroy(struct zrndv_nic *nic)
{
	struct zrndv_verbs_nic *verbs = zrndv_verbs_nic_of(nic);

	while (verbs->ports) {
		struct zrndv_verbs_port *port = verbs->ports;

		verbs->ports = port->next;
		zrndv_verbs_port_close(port);
	}
	zrndv_fd_close(&nic->fd);
	free(verbs);
}

static const struct zrndv_nic_ops verbs_ops = {
	.poll = verbs_poll,
	.flush = verbs_flush,
	.tick = verbs_tick,
	.arm = verbs_arm,
	.destroy = verbs_destroy,
	.withdraw = verbs_withdraw,
};

static struct zrndv_nic *verbs_open(const struct zrndv_nic_env *env, zrndv_control_fn *send_oob)
{
	struct zrndv_verbs_nic *verbs = calloc(1, sizeof(*verbs));

	if (!verbs)
		return NULL;
	verbs->send_oob = send_oob;
	TAILQ_INIT(&verbs->migrations);
	verbs->nic.ops = &verbs_ops;
	verbs->nic.env = env;
	verbs->nic.fd = ZRNDV_FD_OPEN(epoll_create1(EPOLL_CLOEXEC));
	if (verbs->nic.fd >= 0)
		return &verbs->nic;
	free(verbs);
	return NULL;
}

static const char *why_absent(void)
{
	return zrndv_verbs_present() ? NULL : zrndv_verbs_absence;
}

static int create_link(struct zrndv_nic *nic, enum zrndv_transport transport,
		       const struct zrndv_route_source *source, struct zrndv_link **made,
		       struct zrndv_upgrade_address *opaque, const char **why)
{
	struct zrndv_verbs_link_address address;
	struct zrndv_verbs_port *port;
	int err;

	*why = NULL;
	err = zrndv_verbs_port_find(zrndv_verbs_nic_of(nic), source, &port, why);
	if (!err)
		err = zrndv_verbs_create_link(port, transport, source->attempt, made, &address,
					      why);
	if (!err)
		memcpy(opaque->bytes, &address, sizeof(address));
	if (!*why)
		*why = "cannot make a link";
	return err;
}

static int create_rc_link(struct zrndv_nic *nic, const struct zrndv_route_source *source,
			  struct zrndv_link **made, struct zrndv_upgrade_address *address,
			  const char **why)
{
	if (!source->rail && zrndv_verbs_nic_of(nic)->rc_peers >= nic->env->params->rc_limit) {
		zrndv_verbs_events(nic->env)[ZRNDV_VERBS_EV_RC_FULL]++;
		*why = "FI_ZRNDV_RC_LIMIT is reached";
		return -FI_ENOSPC;
	}
	return create_link(nic, ZRNDV_RC, source, made, address, why);
}

static int create_ud_link(struct zrndv_nic *nic, const struct zrndv_route_source *source,
			  struct zrndv_link **made, struct zrndv_upgrade_address *address,
			  const char **why)
{
	return create_link(nic, ZRNDV_UD, source, made, address, why);
}

#define UPGRADE_OPS(create) \
	{ \
		.why_absent = why_absent, .create_link = (create), .connect = zrndv_verbs_connect, \
		.probe = zrndv_verbs_probe, .probe_passed = zrndv_verbs_probe_passed, \
		.next_attempt = zrndv_verbs_next_attempt, \
		.start_sending = zrndv_verbs_start_sending, \
		.start_receiving = zrndv_verbs_start_receiving, \
		.receive_oob = zrndv_verbs_receive_oob, \
	}

const struct zrndv_transport_desc zrndv_rc_transport = {
	.open = verbs_open,
	.event_names = {
		[ZRNDV_VERBS_EV_RC_FULL] = "rc_full",
		[ZRNDV_VERBS_EV_RDMA_READ] = "rdma_read",
		[ZRNDV_VERBS_EV_RDMA_WRITE] = "rdma_write",
		[ZRNDV_VERBS_EV_REG_HIT] = "reg_hit",
		[ZRNDV_VERBS_EV_REG_HINT] = "reg_hint",
		[ZRNDV_VERBS_EV_REG_MISS] = "reg_miss",
		[ZRNDV_VERBS_EV_REG_FAILED] = "reg_failed",
		[ZRNDV_VERBS_EV_REG_EVICTED] = "reg_evicted",
		[ZRNDV_VERBS_EV_REG_STALE] = "reg_stale",
		[ZRNDV_VERBS_EV_PACKED] = "packed",
		[ZRNDV_VERBS_EV_PACK_FAILED] = "pack_failed",
		[ZRNDV_VERBS_EV_UD_RESENT] = "ud_resent",
		[ZRNDV_VERBS_EV_UD_DUPLICATE] = "ud_duplicate",
		[ZRNDV_VERBS_EV_UD_ZCOPY] = "ud_zcopy",
		[ZRNDV_VERBS_EV_UD_REPAIR] = "ud_repair",
		[ZRNDV_VERBS_EV_UD_POOL_EMPTY] = "ud_pool_empty",
		[ZRNDV_VERBS_EV_RC_REBUILT] = "rc_rebuilt",
		[ZRNDV_VERBS_EV_RC_PROMOTED] = "rc_promoted",
		[ZRNDV_VERBS_EV_RC_DEMOTED] = "rc_demoted",
		[ZRNDV_VERBS_EV_RC_OVERBOOKED] = "rc_overbooked",
		[ZRNDV_VERBS_EV_MTU_CUT] = "mtu_cut",
		[ZRNDV_VERBS_EV_PORT_CHANGED] = "port_changed",
		[ZRNDV_VERBS_EV_UD_NEW_QP] = "ud_new_qp",
		[ZRNDV_VERBS_EV_REG_REGION] = "reg_region",
		[ZRNDV_VERBS_EV_REG_DECLINED] = "reg_declined",
	},
	.reach = ZRNDV_REACH_UPGRADE,
	.upgrade = UPGRADE_OPS(create_rc_link),
};

const struct zrndv_transport_desc zrndv_ud_transport = {
	.open = verbs_open,
	.reach = ZRNDV_REACH_UPGRADE,
	.upgrade = UPGRADE_OPS(create_ud_link),
};
