/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The verbs NIC's entry points, and the descriptors of its two transports. This file opens and
 * closes the ports, watches their devices for fatal errors, and passes each call on to RC or UD.
 */
#include <fcntl.h>
#include <stdlib.h>
#include <sys/epoll.h>

#include "base/fd.h"
#include "base/log.h"
#include "nic/verbs/rc.h"
#include "nic/verbs/ud.h"

enum { PACK_BUFS_MAX = 64 }; /* for each port */
/*
 * How often the registration caches are swept. A registration of memory that the program has
 * unmapped keeps the old pages pinned until then.
 */
#define SWEEP_EVERY (10 * ZRNDV_MS)

struct verbs {
	struct zrndv_nic nic; /* its fd is an epoll set of the ports' event channels */
	zrndv_control_fn *send_oob;
	struct zrndv_verbs_port *ports;
	uint64_t swept_at;
};

static struct verbs *verbs_of(struct zrndv_nic *nic)
{
	return zrndv_container(nic, struct verbs, nic);
}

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
	bool any = false;

	for (struct zrndv_verbs_port *port = verbs_of(nic)->ports; port; port = port->next) {
		any |= deliver_deferred(port);
		any |= port->rc && zrndv_rc_poll(port->rc);
		any |= port->ud && zrndv_ud_poll(port->ud);
	}
	return any;
}

static void verbs_flush(struct zrndv_nic *nic)
{
	for (struct zrndv_verbs_port *port = verbs_of(nic)->ports; port; port = port->next) {
		if (port->rc)
			zrndv_rc_flush(port->rc);
		if (port->ud)
			zrndv_ud_flush(port->ud);
	}
}

/*
 * Looks for errors of the whole device or of a shared queue, which may show in no completion.
 * Errors of one QP are ignored here, because its completions report them.
 */
static void read_async_events(struct zrndv_verbs_port *port)
{
	struct ibv_async_event event;

	while (!ibv_get_async_event(port->context, &event)) {
		enum ibv_event_type type = event.event_type;

		ibv_ack_async_event(&event);
		if (type == IBV_EVENT_DEVICE_FATAL || type == IBV_EVENT_CQ_ERR ||
		    type == IBV_EVENT_SRQ_ERR)
			port->fatal = ibv_event_type_str(type);
	}
	if (!port->fatal)
		return;
	/* A device that has gone leaves both descriptors readable, so no wait could ever sleep. */
	epoll_ctl(port->nic->fd, EPOLL_CTL_DEL, port->context->async_fd, NULL);
	epoll_ctl(port->nic->fd, EPOLL_CTL_DEL, port->channel->fd, NULL);
	zrndv_verbs_fail_all(port, ~0U, port->fatal);
}

static void verbs_tick(struct zrndv_nic *nic, uint64_t now)
{
	struct verbs *verbs = verbs_of(nic);
	bool sweep = now - verbs->swept_at > SWEEP_EVERY;

	if (sweep)
		verbs->swept_at = now;
	for (struct zrndv_verbs_port *port = verbs->ports; port; port = port->next) {
		if (sweep) {
			zrndv_mr_cache_sweep(&port->cache);
			read_async_events(port);
		}
		if (port->rc)
			zrndv_rc_tick(port->rc, now);
		if (port->ud)
			zrndv_ud_tick(port->ud, now);
	}
}

static bool verbs_arm(struct zrndv_nic *nic, uint64_t *wake_at)
{
	for (struct zrndv_verbs_port *port = verbs_of(nic)->ports; port; port = port->next) {
		struct ibv_cq *cq;
		void *context;

		read_async_events(port);
		if (port->fatal)
			continue;
		/* Events of an earlier sleep would end the next one at once. */
		while (!ibv_get_cq_event(port->channel, &cq, &context))
			ibv_ack_cq_events(cq, 1);
		if (!TAILQ_EMPTY(&port->deferring) || (port->rc && !zrndv_rc_arm(port->rc)) ||
		    (port->ud && !zrndv_ud_arm(port->ud, wake_at)))
			return false;
	}
	return true;
}

static void verbs_forget(struct zrndv_nic *nic, void **slot)
{
	for (struct zrndv_verbs_port *port = verbs_of(nic)->ports; port; port = port->next) {
		zrndv_mr_cache_forget(&port->cache, slot);
		if (port->ud)
			zrndv_ud_free_idle_staging(port->ud);
	}
}

static void close_port(struct zrndv_verbs_port *port)
{
	if (port->rc)
		zrndv_rc_destroy(port->rc);
	if (port->ud)
		zrndv_ud_destroy(port->ud);
	zrndv_verbs_pool_destroy(&port->pack_pool);
	zrndv_mr_cache_destroy(&port->cache);
	if (port->channel)
		ibv_destroy_comp_channel(port->channel);
	if (port->pd)
		ibv_dealloc_pd(port->pd);
	if (port->context)
		ibv_close_device(port->context);
	free(port->links);
	free(port);
}

static void verbs_destroy(struct zrndv_nic *nic)
{
	struct verbs *verbs = verbs_of(nic);

	while (verbs->ports) {
		struct zrndv_verbs_port *port = verbs->ports;

		verbs->ports = port->next;
		close_port(port);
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
	.forget = verbs_forget,
};

static struct zrndv_nic *verbs_open(const struct zrndv_nic_env *env, zrndv_control_fn *send_oob)
{
	struct verbs *verbs = calloc(1, sizeof(*verbs));

	if (!verbs)
		return NULL;
	verbs->send_oob = send_oob;
	verbs->nic.ops = &verbs_ops;
	verbs->nic.env = env;
	verbs->nic.fd = ZRNDV_FD_OPEN(epoll_create1(EPOLL_CLOEXEC));
	if (verbs->nic.fd >= 0)
		return &verbs->nic;
	free(verbs);
	return NULL;
}

static bool add_to_epoll(struct zrndv_verbs_port *port, int fd)
{
	struct epoll_event event = { .events = EPOLLIN };

	return !fcntl(fd, F_SETFL, O_NONBLOCK) &&
	       !epoll_ctl(port->nic->fd, EPOLL_CTL_ADD, fd, &event);
}

static int open_channel(struct zrndv_verbs_port *port)
{
	port->channel = ibv_create_comp_channel(port->context);
	if (!port->channel && errno == EMFILE && zrndv_fd_raise_limit())
		port->channel = ibv_create_comp_channel(port->context);
	if (!port->channel || !add_to_epoll(port, port->channel->fd) ||
	    !add_to_epoll(port, port->context->async_fd))
		return zrndv_verbs_errno();
	return 0;
}

static int open_port(struct zrndv_verbs_port *port, const char **why)
{
	const struct zrndv_nic_env *env = port->nic->env;
	int err = zrndv_verbs_device_open(port);

	*why = "no active RDMA port serves the interface";
	if (err)
		return err;
	*why = "cannot set up the RDMA device";
	port->pd = ibv_alloc_pd(port->context);
	if (!port->pd)
		return zrndv_verbs_errno();
	port->params = env->params;
	port->event = zrndv_verbs_events(env);
	TAILQ_INIT(&port->deferring);
	zrndv_mr_cache_init(&port->cache, port->pd, env);
	port->pack_pool = (struct zrndv_verbs_pool){ .cache = &port->cache,
						     .buf_size = ZRNDV_PACK_SIZE,
						     .bufs_left = PACK_BUFS_MAX,
						     .access = IBV_ACCESS_LOCAL_WRITE |
							       IBV_ACCESS_REMOTE_READ };
	zrndv_info("using %s port %u, GID %u", ibv_get_device_name(port->context->device),
		   port->gid.port_num, port->gid.gid_index);
	return open_channel(port);
}

/* Finds the port for `source`, and opens it if this is its first link. */
static int find_port(struct verbs *verbs, const struct zrndv_route_source *source,
		     struct zrndv_verbs_port **found, const char **why)
{
	struct zrndv_verbs_port *port = verbs->ports;
	int err;

	while (port && (port->source.ifindex != source->ifindex ||
			!IN6_ARE_ADDR_EQUAL(&port->source.ip, &source->ip)))
		port = port->next;
	*found = port;
	if (port)
		return 0;
	port = malloc(sizeof(*port));
	if (!port)
		return -FI_ENOMEM;
	*port = (struct zrndv_verbs_port){ .next = verbs->ports,
					   .nic = &verbs->nic,
					   .send_oob = verbs->send_oob,
					   .source = *source };
	err = open_port(port, why);
	if (err) {
		close_port(port);
		return err;
	}
	*found = verbs->ports = port;
	/* Polling a completion queue makes no system call, so the NIC is polled on every turn. */
	verbs->nic.busy = true;
	return 0;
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
	err = find_port(verbs_of(nic), source, &port, why);
	if (!err && port->fatal) {
		*why = port->fatal;
		return -FI_EIO;
	}
	if (!err)
		err = transport == ZRNDV_RC ? zrndv_rc_create_link(port, made, &address, why) :
					      zrndv_ud_create_link(port, made, &address, why);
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
	size_t open_links = 0;

	for (struct zrndv_verbs_port *port = verbs_of(nic)->ports; port; port = port->next)
		open_links += port->rc ? port->rc->open_links : 0;
	if (open_links >= nic->env->params->rc_limit) {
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

static int connect_link(struct zrndv_link *base, const struct zrndv_upgrade_address *opaque)
{
	struct zrndv_verbs_link *link = zrndv_verbs_link_of(base);
	struct zrndv_verbs_link_address peer;
	int err;

	memcpy(&peer, opaque->bytes, sizeof(peer));
	if (peer.gid_type != link->port->gid.gid_type || peer.mtu < IBV_MTU_256 ||
	    peer.mtu > IBV_MTU_4096) {
		zrndv_verbs_fail(link, -FI_ENETUNREACH, "its port is on another kind of network");
		return base->err;
	}
	link->peer_index = peer.index;
	err = base->transport == ZRNDV_RC ? zrndv_rc_connect(zrndv_rc_link_of(base), &peer) :
					    zrndv_ud_connect(zrndv_ud_link_of(base), &peer);
	if (err)
		zrndv_verbs_fail(link, err, "the device finds no path to its port");
	return err;
}

/* A probe is an empty message. Its acknowledgement, by the peer's device or NIC, passes it. */
static void probe(struct zrndv_link *link)
{
	if (link->transport == ZRNDV_UD) {
		zrndv_ud_probe(zrndv_ud_link_of(link));
	} else {
		zrndv_rc_link_of(link)->needs_signalled_send = true;
		zrndv_rc_schedule(zrndv_rc_link_of(link));
	}
}

static int receive_oob(struct zrndv_link *link, const void *bytes, size_t len)
{
	if (link->transport != ZRNDV_UD)
		return -EPROTO;
	return zrndv_ud_receive_oob(zrndv_ud_link_of(link), bytes, len);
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
		[ZRNDV_VERBS_EV_MTU_CUT] = "mtu_cut",
		[ZRNDV_VERBS_EV_PORT_CHANGED] = "port_changed",
		[ZRNDV_VERBS_EV_UD_NEW_QP] = "ud_new_qp",
		[ZRNDV_VERBS_EV_REG_REGION] = "reg_region",
		[ZRNDV_VERBS_EV_REG_DECLINED] = "reg_declined",
	},
	.reach = ZRNDV_REACH_UPGRADE,
	.upgrade = {
		.why_absent = why_absent,
		.create_link = create_rc_link,
		.connect = connect_link,
		.probe = probe,
		.probe_passed = zrndv_verbs_probe_passed,
		.start_sending = zrndv_verbs_start_sending,
		.start_receiving = zrndv_verbs_start_receiving,
		.receive_oob = receive_oob,
	},
};

const struct zrndv_transport_desc zrndv_ud_transport = {
	.open = verbs_open,
	.reach = ZRNDV_REACH_UPGRADE,
	.upgrade = {
		.why_absent = why_absent,
		.create_link = create_ud_link,
		.connect = connect_link,
		.probe = probe,
		.probe_passed = zrndv_verbs_probe_passed,
		.start_sending = zrndv_verbs_start_sending,
		.start_receiving = zrndv_verbs_start_receiving,
		.receive_oob = receive_oob,
	},
};
