/* SPDX-License-Identifier: BSD-2-Clause */
/* FI_EP_MSG: ending a connection, and what becomes of the operations and messages under way. */
#include <sys/socket.h>

#include <rdma/fi_trigger.h>

#include "api/connected_common.h"
#include "harness/hook.h"
#include "harness/usage.h"

static struct ft_node *early_reader;

/* The client reads the server's reply before the server has begun the handshake. */
static ssize_t send_and_let_the_client_read(int fd, const void *buf, size_t len, int flags)
{
	ssize_t sent = send(fd, buf, len, flags);

	ft_hook("send", send);
	expect_no_event(early_reader);
	return sent;
}

FT_TEST(connected, the_server_learns_of_a_shutdown_during_the_handshake, .ranks = 1)
{
	struct ft_node *server = ft_open(MSG()), *client = early_reader = ft_open(MSG());
	struct ft_name name = ft_listen(server);

	for (int completes = 0; completes < 2; completes++) {
		struct ft_op recv = { 0 };
		struct fi_info *request;

		ft_case("completes %d", completes);
		ft_dial(client, &name, NULL, 0);
		request = ft_cm_expect(server, FI_CONNREQ).info;
		FT_TRUE(ft_hook("send", send_and_let_the_client_read));
		ft_accept(server, request, NULL, 0);
		ft_cm_expect(server, FI_CONNECTED);
		if (completes) {
			FT_POST(fi_recv(client->ep, NULL, 0, NULL, 0, &recv));
			FT_POST(fi_inject(server->ep, NULL, 0, 0));
			ft_done(&recv);
		}
		FT_OK(fi_shutdown(client->ep, 0));
		ft_cm_expect(server, FI_SHUTDOWN);
		if (completes) {
			ft_cm_expect(client, FI_CONNECTED);
			ft_cm_expect(client, FI_SHUTDOWN);
		} else {
			ft_cm_failed(client, FI_ECANCELED);
		}
		expect_no_event(client);
		close_endpoint(client);
		close_endpoint(server);
	}
}

FT_TEST(connected, an_alias_keeps_the_endpoint_open)
{
	struct ft_node *node = ft_start(MSG());
	struct fid_ep *base = node->ep, *alias = NULL;
	struct xfer *send;

	FT_OK(fi_ep_alias(base, &alias, FI_TRANSMIT | FI_DELIVERY_COMPLETE));
	FT_RET(fi_close(&base->fid), -FI_EBUSY);
	node->ep = alias;
	send = SEND(node, .len = SMALL);
	DELIVERED(send, RECV(node, .len = SMALL));
	node->ep = base;
	FT_OK(fi_close(&alias->fid));
	USABLE(node);
}

/* Rank 0 ends the connection, by fi_shutdown or by fi_close, behind more than the link holds. */
static void end_in_good_order(bool by_close)
{
	enum { COUNT = 200 };
	struct ft_node *node = ft_start(MSG());
	struct xfer *send[COUNT], *unmatched, *waiting[2];

	USABLE(node);
	for (int rank = 0; rank < 2; rank++)
		waiting[rank] = TRECV(node, .from = !rank, .to = rank, .len = SMALL, .tag = 1);
	unmatched = TSEND(node, .from = 1, .to = 0, .len = LARGE, .tag = 2);
	ft_barrier();
	for (int i = 0; i < COUNT; i++)
		send[i] = SEND(node, .len = INJECT_SIZE, .form = INJECT);
	if (ft_is(0) && by_close) {
		close_endpoint(node);
		expect_no_event(node);
		return;
	}
	if (ft_is(0)) {
		FT_OK(fi_shutdown(node->ep, 0));
		ft_poll(node);
		FT_TRUE(waiting[0]->op.done);
	}
	ft_cm_expect(node, FI_SHUTDOWN);
	for (int rank = 0; rank < 2; rank++)
		FAILED(waiting[rank], FI_ECANCELED);
	FAILED(unmatched, FI_ESHUTDOWN);
	for (int i = 0; i < COUNT; i++)
		DELIVERED(send[i], RECV(node, .len = INJECT_SIZE));
	FAILED(RECV(node, .len = SMALL), FI_ECANCELED);
	FT_RET(fi_inject(node->ep, NULL, 0, 0), -FI_ENOTCONN);
	FT_OK(fi_shutdown(node->ep, 0));
	expect_no_event(node);
	FT_EQ(ft_event(node, "peer_lost"), 0);
}

FT_TEST(connected, shutdown_loses_no_completed_send)
{
	end_in_good_order(false);
}

FT_TEST(connected, close_loses_no_completed_send)
{
	end_in_good_order(true);
}

/* The fence keeps the second send in the queue, since nothing matches the first. */
FT_TEST(connected, shutdown_reports_a_queued_send_that_has_fi_inject)
{
	struct ft_node *node = ft_start(MSG());
	struct xfer *unmatched, *queued;

	USABLE(node);
	unmatched = SEND(node, .len = LARGE);
	queued = SEND(node, .len = SMALL, .flags = FI_INJECT | FI_FENCE);
	if (ft_is(0)) {
		FT_OK(fi_shutdown(node->ep, 0));
		ft_poll(node);
		FT_TRUE(queued->op.done);
	}
	ft_cm_expect(node, FI_SHUTDOWN);
	FAILED(unmatched, FI_ECANCELED);
	FAILED(queued, FI_ECANCELED);
}

/* A deferred send or receive, with a threshold of 1. */
struct deferred {
	struct fi_deferred_work work;
	struct fi_op_msg op;
	struct ft_op done;
};

static void defer(struct ft_node *node, struct deferred *deferred, bool sends,
		  struct fid_cntr *cntr)
{
	*deferred = (struct deferred){
		.work = { .threshold = 1,
			  .triggering_cntr = cntr,
			  .completion_cntr = cntr,
			  .op_type = sends ? FI_OP_SEND : FI_OP_RECV,
			  .op.msg = &deferred->op },
		.op = { node->ep, { .context = &deferred->done }, FI_COMPLETION },
	};
	FT_OK(fi_control(&node->domain->fid, FI_QUEUE_WORK, &deferred->work));
}

/* The first error of the deferred work reaches the threshold of the rest. */
FT_TEST(connected, the_end_cancels_triggers)
{
	struct ft_node *node = ft_start(MSG(.caps = FI_TRIGGER));
	struct xfer *send = XFER(node, XFER_SEND, .from = ft_rank, .to = !ft_rank, .len = SMALL,
				 .flags = FI_TRIGGER);
	struct fi_triggered_context when = { FI_TRIGGER_THRESHOLD };
	struct fid_cntr *cntr[2];
	struct deferred work[3];

	for (int i = 0; i < 2; i++)
		FT_OK(fi_cntr_open(node->domain, &(struct fi_cntr_attr){ 0 }, &cntr[i], NULL));
	when.trigger.threshold = (struct fi_trigger_threshold){ cntr[0], 1 };
	memcpy(&send->op, &when, sizeof(when));
	xfer_post(send);
	for (int i = 0; i < 3; i++)
		defer(node, &work[i], i < 2, cntr[i / 2]);
	ft_barrier();
	if (ft_is(CLIENT))
		FT_OK(fi_shutdown(node->ep, 0));
	ft_cm_expect(node, FI_SHUTDOWN);
	FT_EQ(fi_cntr_readerr(cntr[0]), 2);
	FT_OK(fi_close(&cntr[0]->fid));
	FAILED(send, FI_ECANCELED);

	/* A receive could still take a message that had arrived, until this end shuts down too. */
	FT_EQ(fi_cntr_readerr(cntr[1]), ft_is(CLIENT));
	FT_OK(fi_shutdown(node->ep, 0));
	FT_OK(fi_close(&cntr[1]->fid));
	for (int i = 0; i < 3; i++)
		ft_failed(&work[i].done, FI_ECANCELED);
}

/* Collective: node->ep becomes a new connection to the server, which has carried data. */
static void connect_anew(struct ft_node *node)
{
	if (ft_is(CLIENT))
		ft_dial(node, &node->name[SERVER], NULL, 0);
	else
		ft_accept(node, ft_cm_expect(node, FI_CONNREQ).info, NULL, 0);
	ft_cm_expect(node, FI_CONNECTED);
	USABLE(node);
}

/* The server sends on the second of two connections, and then closes the first. */
FT_TEST(connected, an_end_overtakes_no_message_in_a_shared_cq)
{
	struct ft_node *node = start_listening(MSG(.wait = FI_WAIT_FD));
	struct ft_op ops[2] = { 0 };
	struct fid_ep *ep[2];

	for (int i = 0; i < 2; i++) {
		connect_anew(node);
		ep[i] = node->ep;
		if (ft_is(CLIENT))
			FT_POST(fi_recv(ep[i], NULL, 0, NULL, 0, &ops[i]));
	}
	ft_barrier();
	/* The first poll after a sleep looks for closed sockets. */
	FT_UNTIL(!fi_trywait(node->fabric, &(struct fid *){ &node->cq->fid }, 1));
	ft_barrier_idle();
	if (ft_is(SERVER)) {
		FT_POST(fi_inject(ep[1], NULL, 0, 0));
		FT_OK(fi_close(&ep[0]->fid));
	}
	ft_barrier_idle();
	if (ft_is(CLIENT)) {
		struct fi_cq_tagged_entry entry;
		ssize_t got;

		while ((got = fi_cq_read(node->cq, &entry, 1)) == -FI_EAGAIN)
			ft_relax();
		FT_RET(got, 1);
		ft_failed(&ops[0], FI_ECANCELED);
		FT_OK(fi_close(&ep[0]->fid));
	}
}

/* The client has not polled since, and may still hold the right to write directly. */
FT_TEST(connected, no_write_lands_after_shutdown)
{
	struct ft_node *node = ft_start(MSG());
	char *window = xfer_window(node, LARGE);

	for (int i = 0; i < 3; i++)
		DONE(WRITE(node, .from = CLIENT, .to = SERVER, .len = LARGE, .key = KEY,
			   .seed = 5));
	ft_barrier();
	ft_barrier_idle();
	if (ft_is(SERVER))
		FT_OK(fi_shutdown(node->ep, 0));
	ft_barrier_idle();
	if (ft_is(CLIENT)) {
		struct xfer *late = XFER(node, XFER_WRITE, .from = CLIENT, .to = SERVER,
					 .len = LARGE, .key = KEY, .seed = 6);

		FT_TRUE(xfer_try(late) == -FI_ENOTCONN || ft_wait(&late->op));
	}
	ft_cm_expect(node, FI_SHUTDOWN);
	ft_barrier();
	if (ft_is(SERVER))
		ft_verify(window, LARGE, 5);
}

FT_TEST(connected, the_server_may_send_and_go_at_once)
{
	struct ft_node *node = start_listening(MSG());
	struct xfer *send;

	/* An upgrade to RDMA needs both sides' progress. */
	if (ft_opt.transport & (FT_RC | FT_UD) && !ft_opt.also)
		ft_skip("no frame may go by TCP");
	if (ft_is(CLIENT))
		ft_dial(node, &node->name[SERVER], NULL, 0);
	else
		ft_accept(node, ft_cm_expect(node, FI_CONNREQ).info, NULL, 0);
	send = SEND(node, .len = SMALL, .form = INJECT);
	if (ft_is(SERVER))
		close_endpoint(node);
	ft_barrier_idle();
	if (ft_is(SERVER))
		return;
	ft_cm_expect(node, FI_CONNECTED);
	ft_cm_expect(node, FI_SHUTDOWN);
	DELIVERED(send, RECV(node, .len = SMALL));
}

FT_TEST(connected, leaves_nothing_behind)
{
	struct ft_node *node = start_listening(MSG());
	struct ft_usage first = { 0 };

	for (int round = 0; round < 4; round++) {
		connect_anew(node);
		ft_barrier();
		close_endpoint(node);
		if (!round)
			first = ft_usage();
		/* A progress thread would accept the next round's socket before that count. */
		ft_barrier_idle();
	}
	FT_EQ(ft_usage().descriptors, first.descriptors);
	FT_EQ(ft_usage().segments, 0);
}
