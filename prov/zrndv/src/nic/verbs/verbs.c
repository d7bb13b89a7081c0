/* SPDX-License-Identifier: BSD-2-Clause */
/* The verbs NIC: its ports, and which transport gets each call. */
#include <fcntl.h>
#include <stdlib.h>
#include <sys/epoll.h>

#include "base/fd.h"
#include "base/log.h"
#include "nic/verbs/rc.h"
#include "nic/verbs/ud.h"

enum { PACKS_MAX = 64 };
/* A stale registration keeps its pages pinned until it is swept. */
#define SWEEP_EVERY (10 * ZRNDV_MS)

struct verbs {
	struct zrndv_nic nic; /* its fd is an epoll set of the ports' event channels */
	zrndv_verbs_aside_fn *aside;
	struct zrndv_verbs_port *ports;
	uint64_t swept_at;
};

static struct verbs *verbs_of(struct zrndv_nic *nic)
{
	return zrndv_container(nic, struct verbs, nic);
}

static bool hand_over(struct zrndv_verbs_port *port)
{
	struct zrndv_verbs_link *link;
	bool any = false;

	ZRNDV_FOREACH_SAFE(link, &port->holding, holding) {
		if (!zrndv_verbs_hand_over(link))
			continue;
		any = true;
		if (link->link.transport == ZRNDV_RC)
			zrndv_rc_attend(zrndv_rc_link_of(&link->link));
		else
			zrndv_ud_attend(zrndv_ud_link_of(&link->link), true);
	}
	return any;
}

static bool verbs_poll(struct zrndv_nic *nic)
{
	bool any = false;

	for (struct zrndv_verbs_port *port = verbs_of(nic)->ports; port; port = port->next) {
		any |= hand_over(port);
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

/* The trouble of one queue pair shows in its completions too. That of a shared queue may not. */
static void hear_device(struct zrndv_verbs_port *port)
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
	/* A device that has gone leaves them readable for good. */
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
			zrndv_cache_sweep(&port->cache);
			hear_device(port);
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

		hear_device(port);
		if (port->fatal)
			continue;
		while (!ibv_get_cq_event(port->channel, &cq, &context))
			ibv_ack_cq_events(cq, 1);
		if (!TAILQ_EMPTY(&port->holding) || (port->rc && !zrndv_rc_arm(port->rc)) ||
		    (port->ud && !zrndv_ud_arm(port->ud, wake_at)))
			return false;
	}
	return true;
}

static void verbs_forget(struct zrndv_nic *nic, void **slot)
{
	for (struct zrndv_verbs_port *port = verbs_of(nic)->ports; port; port = port->next) {
		zrndv_cache_forget(&port->cache, slot);
		if (port->ud)
			zrndv_ud_close_idle_stages(port->ud);
	}
}

static void close_port(struct zrndv_verbs_port *port)
{
	if (port->rc)
		zrndv_rc_destroy(port->rc);
	if (port->ud)
		zrndv_ud_destroy(port->ud);
	zrndv_slabs_destroy(&port->packs);
	zrndv_cache_destroy(&port->cache);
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

struct zrndv_nic *zrndv_verbs_open(const struct zrndv_nic_env *env, zrndv_verbs_aside_fn *aside)
{
	struct verbs *verbs = calloc(1, sizeof(*verbs));

	if (!verbs)
		return NULL;
	verbs->aside = aside;
	verbs->nic.ops = &verbs_ops;
	verbs->nic.env = env;
	verbs->nic.fd = ZRNDV_FD_OPEN(epoll_create1(EPOLL_CLOEXEC));
	if (verbs->nic.fd >= 0)
		return &verbs->nic;
	free(verbs);
	return NULL;
}

static bool watch(struct zrndv_verbs_port *port, int fd)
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
	if (!port->channel || !watch(port, port->channel->fd) ||
	    !watch(port, port->context->async_fd))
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
	port->event = env->stats->event;
	TAILQ_INIT(&port->holding);
	zrndv_cache_init(&port->cache, port->pd, env);
	port->packs =
		(struct zrndv_slabs){ .cache = &port->cache,
				      .slot_size = ZRNDV_PACK_SIZE,
				      .room = PACKS_MAX,
				      .access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ };
	zrndv_info("using %s port %u, GID %u", ibv_get_device_name(port->context->device),
		   port->gid.port_num, port->gid.gid_index);
	return open_channel(port);
}

static int find_port(struct verbs *verbs, const struct zrndv_verbs_origin *origin,
		     struct zrndv_verbs_port **found, const char **why)
{
	struct zrndv_verbs_port *port = verbs->ports;
	int err;

	while (port && (port->origin.ifindex != origin->ifindex ||
			!IN6_ARE_ADDR_EQUAL(&port->origin.ip, &origin->ip)))
		port = port->next;
	*found = port;
	if (port)
		return 0;
	port = malloc(sizeof(*port));
	if (!port)
		return -FI_ENOMEM;
	*port = (struct zrndv_verbs_port){
		.next = verbs->ports, .nic = &verbs->nic, .aside = verbs->aside, .origin = *origin
	};
	err = open_port(port, why);
	if (err) {
		close_port(port);
		return err;
	}
	*found = verbs->ports = port;
	/* Polling a completion queue makes no system call. */
	verbs->nic.busy = true;
	return 0;
}

int zrndv_verbs_link(struct zrndv_nic *nic, enum zrndv_transport transport,
		     const struct zrndv_verbs_origin *origin, struct zrndv_link **made,
		     struct zrndv_verbs_address *address, const char **why)
{
	struct zrndv_verbs_port *port;
	int err;

	*why = NULL;
	err = find_port(verbs_of(nic), origin, &port, why);
	if (!err && port->fatal) {
		*why = port->fatal;
		return -FI_EIO;
	}
	if (!err)
		err = (transport == ZRNDV_RC ? zrndv_rc_link : zrndv_ud_link)(port, made, address,
									      why);
	if (!*why)
		*why = "cannot make a link";
	return err;
}

int zrndv_verbs_connect(struct zrndv_link *base, const struct zrndv_verbs_address *peer)
{
	struct zrndv_verbs_link *link = zrndv_verbs_link_of(base);
	int err;

	if (peer->gid_type != link->port->gid.gid_type || peer->mtu < IBV_MTU_256 ||
	    peer->mtu > IBV_MTU_4096) {
		zrndv_verbs_fail(link, -FI_ENETUNREACH, "its port is on another kind of network");
		return base->err;
	}
	link->peer_index = peer->index;
	err = base->transport == ZRNDV_RC ? zrndv_rc_connect(zrndv_rc_link_of(base), peer) :
					    zrndv_ud_connect(zrndv_ud_link_of(base), peer);
	if (err)
		zrndv_verbs_fail(link, err, "the device finds no path to its port");
	return err;
}

void zrndv_verbs_probe(struct zrndv_link *link)
{
	if (link->transport == ZRNDV_UD) {
		zrndv_ud_tell(zrndv_ud_link_of(link), ZRNDV_UD_CREDITS, NULL);
	} else {
		zrndv_rc_link_of(link)->wants_receipt = true;
		zrndv_rc_attend(zrndv_rc_link_of(link));
	}
}

int zrndv_verbs_take_aside(struct zrndv_link *link, const void *bytes, size_t len)
{
	if (link->transport != ZRNDV_UD)
		return -EPROTO;
	return zrndv_ud_take_aside(zrndv_ud_link_of(link), bytes, len);
}
