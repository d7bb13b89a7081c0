/* SPDX-License-Identifier: BSD-2-Clause */
/* Tests of a port's events, and that looking for them costs an idle poll no system call. */
#include <infiniband/verbs.h>
#include <sys/socket.h>

#include "verbs/lab.h"

static size_t calls;

static int counted_async_event(struct ibv_context *context, struct ibv_async_event *event)
{
	calls++;
	return ibv_get_async_event(context, event);
}

static int counted_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq, void **context)
{
	calls++;
	return ibv_get_cq_event(channel, cq, context);
}

static ssize_t counted_recv(int sock, void *bytes, size_t len, int flags)
{
	calls++;
	return recv(sock, bytes, len, flags);
}

static ssize_t counted_recvmsg(int sock, struct msghdr *msg, int flags)
{
	calls++;
	return recvmsg(sock, msg, flags);
}

/* What remains is the connection manager's look at its epoll set, which goes by the clock. */
LAB_TEST(port, idle_poll_reads_no_descriptor, .on = LAB_VERBS)
{
	struct ft_node *node = ft_start(NULL);

	USABLE(node);
	ft_progress_for(0.2);
	ft_barrier();
	lab_hook("ibv_get_async_event", counted_async_event);
	lab_hook("ibv_get_cq_event", counted_cq_event);
	lab_hook("recv", counted_recv);
	lab_hook("recvmsg", counted_recvmsg);
	ft_progress_for(0.2);
	for (int i = 0; i < 1000; i++)
		ft_drive();
	FT_EQ(calls, 0);
	ft_barrier_idle();
}

LAB_TEST(port, outlasts_an_event_that_changes_nothing, .on = LAB_VERBS)
{
	struct ft_node *node = ft_start(NULL);

	USABLE(node);
	lab_hook("ibv_get_async_event", counted_async_event);
	lab_raise_gid_event();
	FT_UNTIL(calls || ft_is(0));
	USABLE(node);
	FT_EQ(ft_event(node, "port_changed") + ft_event(node, "peer_lost"), 0);
}

static int (*real_query_port)(struct ibv_context *, uint8_t, struct ibv_port_attr *, size_t);
static struct {
	enum ibv_event_type event;
	uint16_t lid;
	bool down;
	unsigned int opened, closed;
} fabric;

static int query_port(struct ibv_context *context, uint8_t number, struct ibv_port_attr *attr,
		      size_t size)
{
	int err = real_query_port(context, number, attr, size);

	attr->lid = fabric.lid;
	if (fabric.down)
		attr->state = IBV_PORT_DOWN;
	return err;
}

static struct ibv_pd *alloc_pd(struct ibv_context *context)
{
	fabric.opened++;
	return ibv_alloc_pd(context);
}

static int dealloc_pd(struct ibv_pd *pd)
{
	fabric.closed++;
	return ibv_dealloc_pd(pd);
}

static struct ibv_context *open_device(struct ibv_device *device)
{
	struct ibv_context *context = ibv_open_device(device);

	real_query_port = verbs_get_ctx(context)->query_port;
	verbs_get_ctx(context)->query_port = query_port;
	return context;
}

static int get_event(struct ibv_context *context, struct ibv_async_event *event)
{
	int err = ibv_get_async_event(context, event);

	event->event_type = fabric.event;
	calls++;
	return err;
}

/* Rank 1's subnet manager is the test's. */
static struct ft_node *start_with_mock_fabric(void)
{
	struct ft_node *node;

	if (ft_is(1)) {
		lab_hook("ibv_open_device", open_device);
		lab_hook("ibv_get_async_event", get_event);
		lab_hook("ibv_alloc_pd", alloc_pd);
		lab_hook("ibv_dealloc_pd", dealloc_pd);
	}
	node = ft_start(NULL);
	USABLE(node);
	ft_barrier();
	return node;
}

static void expect_fresh_start(struct ft_node *node)
{
	struct xfer *recv = RECV(node, .len = SMALL, .directed = true);

	lab_raise_gid_event();
	FAILED(recv, FI_ECONNRESET);
	FT_UNTIL(ft_event(node, "peer_lost") || ft_is(1));
	FT_EQ(ft_event(node, "port_changed"), ft_is(1));
	FT_UNTIL(fabric.closed == ft_is(1));
	ft_barrier();
	USABLE(node);
	FT_EQ(fabric.opened, 2 * ft_is(1));
}

LAB_TEST(port, gets_a_new_lid, .on = LAB_VERBS)
{
	struct ft_node *node = start_with_mock_fabric();

	fabric.event = IBV_EVENT_LID_CHANGE;
	fabric.lid = 9;
	expect_fresh_start(node);
}

/* No descriptor shows this event, as if it had come just after the last poll. */
static int get_late_event(struct ibv_context *context, struct ibv_async_event *event)
{
	*event = (struct ibv_async_event){ .element.port_num = 1,
					   .event_type = IBV_EVENT_LID_CHANGE };
	errno = EAGAIN;
	return calls++ ? -1 : 0;
}

LAB_TEST(port, event_before_a_sleep_is_acted_on, .on = FT_RC)
{
	struct ft_node *node;
	int ret = 0;

	if (ft_is(1))
		lab_hook("ibv_open_device", open_device);
	node = ft_start(&(struct ft_setup){ .wait = FI_WAIT_FD });
	USABLE(node);
	ft_drive_for(0.1);
	ft_barrier();
	if (ft_is(1)) {
		fabric.lid = 9;
		calls = 0;
		lab_hook("ibv_get_async_event", get_late_event);
		while (!calls) {
			ft_drive();
			ret = fi_trywait(node->fabric, &(struct fid *){ &node->cq->fid }, 1);
		}
		FT_EQ(ft_event(node, "port_changed"), 1);
		FT_TRUE(ret == -FI_EAGAIN || ft_event(node, "peer_lost"));
	}
	ft_barrier_idle();
}

static int query_other_gid(struct ibv_context *context, uint32_t port, uint32_t index,
			   struct ibv_gid_entry *entry, uint32_t flags, size_t size)
{
	int err = ibv_query_gid_ex(context, port, index, entry, flags);

	entry->gid.raw[15] ^= !fabric.closed;
	return err;
}

LAB_TEST(port, gets_a_new_gid, .on = FT_RC)
{
	struct ft_node *node = start_with_mock_fabric();

	fabric.event = IBV_EVENT_GID_CHANGE;
	if (ft_is(1))
		lab_hook("_ibv_query_gid_ex", query_other_gid);
	expect_fresh_start(node);
}

LAB_TEST(port, link_outlasts_a_flap, .on = FT_RC)
{
	struct ft_node *node = start_with_mock_fabric();

	fabric.event = IBV_EVENT_PORT_ERR;
	fabric.down = true;
	lab_raise_gid_event();
	FT_UNTIL(ft_event(node, "port_changed") == ft_is(1));
	fabric.event = IBV_EVENT_PORT_ACTIVE;
	fabric.down = false;
	calls = 0;
	lab_raise_gid_event();
	FT_UNTIL(calls || ft_is(0));
	USABLE(node);
	FT_EQ(ft_event(node, "peer_lost"), 0);
	FT_EQ(fabric.opened, ft_is(1));
}
