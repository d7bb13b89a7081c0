/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Opens and closes the NIC's ports, and follows their devices' events. A port whose device fails or
 * whose address changes is never repaired: its links fail, it closes once they have gone, and the
 * next link opens a port afresh.
 */
#include <endian.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/epoll.h>

#include "base/fd.h"
#include "base/log.h"
#include "nic/verbs/rc.h"
#include "nic/verbs/ud.h"

enum { PACK_BUFS_MAX = 64 };

static bool has_same_address(const struct zrndv_verbs_port *port, const struct ibv_port_attr *attr)
{
	const struct ibv_gid_entry *gid = &port->gid;
	struct ibv_gid_entry now;
	__be16 pkey;

	if (attr->lid != port->attr.lid ||
	    ibv_query_gid_ex(port->context, gid->port_num, gid->gid_index, &now, 0) ||
	    now.gid_type != gid->gid_type || memcmp(now.gid.raw, gid->gid.raw, sizeof(now.gid.raw)))
		return false;
	return !port->pkey ||
	       (!ibv_query_pkey(port->context, gid->port_num, port->pkey_index, &pkey) &&
		be16toh(pkey) == port->pkey);
}

/* An event says only that something may have changed, perhaps for another user of the port. */
static void review(struct zrndv_verbs_port *port)
{
	bool was_down = port->down;
	struct ibv_port_attr attr;

	port->down = ibv_query_port(port->context, port->gid.port_num, &attr) ||
		     attr.state != IBV_PORT_ACTIVE;
	if (port->down && !was_down) {
		/* A link may outlast a short outage, but a bulk rail has others to stand in. */
		if (port->source.rail)
			zrndv_verbs_fail_all(port, ~0U, "its RDMA port is down");
	} else if (!port->down && !has_same_address(port, &attr)) {
		port->fatal = "the RDMA port's LID, GID or P_Key has changed";
		for (size_t i = 0; i < port->link_capacity; i++)
			if (port->links[i])
				zrndv_verbs_fail(port->links[i], -FI_ECONNRESET, port->fatal);
	} else {
		return;
	}
	port->event[ZRNDV_VERBS_EV_PORT_CHANGED]++;
	zrndv_warn("%s port %u %s", ibv_get_device_name(port->context->device), port->gid.port_num,
		   port->down ? "is down" : "has a new address");
}

/* Errors of one QP are ignored here, because its completions report them. */
static void handle_event(struct zrndv_verbs_port *port, const struct ibv_async_event *event)
{
	switch (event->event_type) {
	case IBV_EVENT_DEVICE_FATAL:
	case IBV_EVENT_CQ_ERR:
	case IBV_EVENT_SRQ_ERR:
		port->fatal = ibv_event_type_str(event->event_type);
		break;
	case IBV_EVENT_PORT_ACTIVE:
	case IBV_EVENT_PORT_ERR:
	case IBV_EVENT_LID_CHANGE:
	case IBV_EVENT_GID_CHANGE:
	case IBV_EVENT_PKEY_CHANGE:
	case IBV_EVENT_SM_CHANGE:
	case IBV_EVENT_CLIENT_REREGISTER:
		if (event->element.port_num == (int)port->gid.port_num)
			review(port);
		break;
	default:
		break;
	}
}

void zrndv_verbs_port_read_events(struct zrndv_verbs_port *port)
{
	struct ibv_async_event event;
	struct ibv_cq *cq;
	void *context;

	while (!port->fatal && !ibv_get_async_event(port->context, &event)) {
		ibv_ack_async_event(&event);
		handle_event(port, &event);
	}
	while (!port->fatal && !ibv_get_cq_event(port->channel, &cq, &context))
		ibv_ack_cq_events(cq, 1);
	if (!port->fatal || port->abandoned)
		return;
	port->abandoned = true;
	/* A device that has gone leaves both descriptors readable, so no wait could ever sleep. */
	epoll_ctl(port->nic->fd, EPOLL_CTL_DEL, port->context->async_fd, NULL);
	epoll_ctl(port->nic->fd, EPOLL_CTL_DEL, port->channel->fd, NULL);
	zrndv_verbs_fail_all(port, ~0U, port->fatal);
}

void zrndv_verbs_port_close(struct zrndv_verbs_port *port)
{
	if (port->rc)
		zrndv_rc_destroy(port->rc);
	if (port->ud)
		zrndv_ud_destroy(port->ud);
	zrndv_verbs_pool_destroy(&port->pack_pool);
	for (size_t i = 0; i < ZRNDV_COUNT(port->deferred_pools); i++)
		zrndv_pool_destroy(&port->deferred_pools[i]);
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

	*why = zrndv_verbs_device_open(port);
	if (*why)
		return -FI_ENODEV;
	*why = "cannot set up the RDMA device";
	port->pd = ibv_alloc_pd(port->context);
	if (!port->pd)
		return zrndv_verbs_errno();
	port->event = zrndv_verbs_events(env);
	TAILQ_INIT(&port->deferring);
	zrndv_verbs_deferred_pools_init(port);
	zrndv_mr_cache_init(&port->cache, port->pd, env);
	port->pack_pool = (struct zrndv_verbs_pool){ .cache = &port->cache,
						     .buf_size = ZRNDV_PACK_SIZE,
						     .bufs_left = PACK_BUFS_MAX,
						     .access = IBV_ACCESS_LOCAL_WRITE |
							       IBV_ACCESS_REMOTE_READ };
	zrndv_info("using %s port %u, GID %u, P_Key index %u, traffic class %u",
		   ibv_get_device_name(port->context->device), port->gid.port_num,
		   port->gid.gid_index, port->pkey_index, port->traffic_class);
	return open_channel(port);
}

static bool serves(const struct zrndv_verbs_port *port, const struct zrndv_route_source *source,
		   bool second_choice)
{
	return !port->fatal && !port->down && port->source.ifindex == source->ifindex &&
	       IN6_ARE_ADDR_EQUAL(&port->source.ip, &source->ip) &&
	       port->source.rail == source->rail &&
	       (second_choice ? !port->has_second_choice : !port->is_second_choice);
}

int zrndv_verbs_port_find(struct zrndv_verbs_nic *verbs, const struct zrndv_route_source *source,
			  struct zrndv_verbs_port **found, const char **why)
{
	bool second_choice = source->attempt & ZRNDV_VERBS_SECOND_PORT;
	struct zrndv_verbs_port *port;
	int err;

	for (*found = verbs->ports; *found; *found = (*found)->next)
		if (serves(*found, source, second_choice))
			return 0;
	port = malloc(sizeof(*port));
	if (!port)
		return -FI_ENOMEM;
	*port = (struct zrndv_verbs_port){ .next = verbs->ports,
					   .nic = &verbs->nic,
					   .params = verbs->nic.env->params,
					   .send_oob = verbs->send_oob,
					   .source = *source,
					   .is_second_choice = second_choice };
	err = open_port(port, why);
	if (err) {
		zrndv_verbs_port_close(port);
		return err;
	}
	*found = verbs->ports = port;
	/* Polling a completion queue makes no system call, so the NIC is polled on every turn. */
	verbs->nic.busy = true;
	return 0;
}
