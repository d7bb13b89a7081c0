/* SPDX-License-Identifier: BSD-2-Clause */
/* Shared transmit and receive contexts. */
#include "harness/shared.h"
#include "harness/connected.h"
#include "harness/xfer.h"

/* From the first member, which is the source that `srx` expects, to member `index`. */
#define TO(sharing, index) (&(sharing)->member[index]->peer[1])

FT_TEST(shared, any_member_takes_the_oldest_receive)
{
	struct ft_sharing *sharing = ft_sharing_start(NULL);
	struct xfer *recv[FT_MEMBERS];

	EACH_CLASS(len) {
		for (int i = 0; i < FT_MEMBERS; i++)
			recv[i] = RECV(&sharing->srx, .len = len, .tagged = len == MEDIUM);
		ft_barrier();
		for (int i = 0; i < FT_MEMBERS; i++) {
			int index = FT_MEMBERS - 1 - i;
			struct xfer *send =
				SEND(sharing->member[0], .len = len, .tagged = len == MEDIUM,
				     .addr = TO(sharing, index));

			/* Only this member's CQ is read, so that is where the completion is. */
			while (recv[i]->mine && !recv[i]->op.done) {
				ft_poll(sharing->member[index]);
				ft_relax();
			}
			DELIVERED(send, recv[i]);
			ft_barrier();
		}
	}
	for (int i = 0; ft_is(1) && i < FT_MEMBERS; i++)
		ft_expect_rendezvous(sharing->member[i]);
	ft_sharing_close(sharing);
}

FT_TEST(shared, a_receive_finds_any_members_unexpected_message)
{
	struct ft_sharing *sharing = ft_sharing_start(NULL);
	struct xfer *send[FT_MEMBERS];

	for (int i = 0; i < FT_MEMBERS; i++) {
		send[i] = TSEND(sharing->member[0], .len = xfer_classes[i], .tag = (uint64_t)i,
				.addr = TO(sharing, i));
		UNEXPECTED(sharing->member[i], 1, 1);
	}
	/* A receive that is posted on a member goes to the shared context too. */
	for (int i = FT_MEMBERS - 1; i >= 0; i--)
		DELIVERED(send[i], TRECV(i == 1 ? sharing->member[0] : &sharing->srx,
					 .len = i ? LARGE : 1, .tag = (uint64_t)i));
	ft_sharing_close(sharing);
}

FT_TEST(shared, directed_receives, .ranks = 3)
{
	struct ft_sharing *sharing = ft_sharing_start(NULL);
	struct ft_node *srx = &sharing->srx, *first = sharing->member[0];
	struct xfer *from_2 = RECV(srx, .len = SMALL, .from = 2, .to = 1, .directed = true);
	struct xfer *early = SEND(first, .len = SMALL, .addr = TO(sharing, 1));

	UNEXPECTED(sharing->member[1], 1, 1);
	PENDING(from_2);
	DELIVERED(early, RECV(srx, .len = SMALL, .directed = true));
	DELIVERED(SEND(first, .len = SMALL, .from = 2, .to = 1, .addr = TO(sharing, 2)), from_2);
	ft_sharing_close(sharing);
}

/* The sender listens on every address, and states another than the one by which it is known. */
FT_TEST(shared, a_directed_receive_takes_what_came_under_another_address, .on = FT_SHM | FT_TCP)
{
	struct ft_sharing *sharing = ft_sharing_start(NULL);
	struct ft_node *first = sharing->member[0], *sender = first;
	const char *service = ft_service();
	struct xfer *send, *recv;

	if (ft_is(0)) {
		sender = ft_open(&(struct ft_setup){ .host = "0.0.0.0", .service = service });
		sender->peer[0] = FI_ADDR_NOTAVAIL;
		sender->peer[1] = ft_insert(sender, &first->name[1]);
	} else {
		first->peer[0] = ft_insert_service(first, "127.0.0.2", service);
		sharing->srx.peer[0] = first->peer[0];
	}
	recv = RECV(&sharing->srx, .len = SMALL, .directed = true);
	send = SEND(sender, .len = SMALL);
	UNEXPECTED(first, 1, 1);
	PENDING(recv);
	DONE(SEND(first, .from = 1, .len = SMALL));
	DELIVERED(send, recv);
	ft_expect_path(sender, "eager");
	ft_sharing_close(sharing);
}

FT_TEST(shared, one_multi_receive_buffer_serves_all_members)
{
	enum { LEN = 70000, COUNT = 2 * FT_MEMBERS };
	struct ft_sharing *sharing = ft_sharing_start(NULL);
	struct ft_op buffer = { .many = true };
	struct iovec iov = { ft_alloc((size_t)COUNT * LEN), (size_t)COUNT * LEN };
	struct fi_msg msg = { &iov, NULL, 1, FI_ADDR_UNSPEC, &buffer, 0 };
	struct xfer *send[COUNT];
	int released = 0;

	for (int i = 0; i < COUNT; i++) {
		/* Half of the messages come before the buffer, and half after it. */
		if (i == FT_MEMBERS && ft_is(1))
			FT_POST(fi_recvmsg(sharing->srx.ep, &msg, FI_MULTI_RECV));
		ft_barrier();
		send[i] = SEND(sharing->member[0], .len = LEN, .form = WITH_DATA,
			       .data = (uint64_t)i, .addr = TO(sharing, i % FT_MEMBERS));
		if (i < FT_MEMBERS)
			UNEXPECTED(sharing->member[i], 1, 1);
	}
	for (int i = 0; ft_is(1) && i < COUNT; i++) {
		struct ft_op got;

		ft_next(sharing->member[i % FT_MEMBERS], &got);
		FT_EQ(got.entry.err, 0);
		FT_EQ(got.entry.data % FT_MEMBERS, i % FT_MEMBERS);
		ft_verify(got.entry.buf, LEN, send[got.entry.data]->seed);
		released += !!(got.entry.flags & FI_MULTI_RECV);
	}
	FT_EQ(released, ft_is(1));
	for (int i = 0; i < COUNT; i++)
		DONE(send[i]);
	ft_sharing_close(sharing);
}

FT_TEST(shared, peek_and_claim)
{
	struct ft_sharing *sharing = ft_sharing_start(NULL);
	struct xfer *send =
		TSEND(sharing->member[0], .len = LARGE, .tag = 5, .addr = TO(sharing, 2));
	struct xfer *recv = XFER(&sharing->srx, XFER_RECV, .len = LARGE, .tagged = true, .tag = 5,
				 .flags = FI_PEEK | FI_CLAIM);

	UNEXPECTED(sharing->member[2], 1, 1);
	FAILED(TRECV(&sharing->srx, .tag = 6, .flags = FI_PEEK), FI_ENOMSG);
	if (xfer_post(recv)->mine) {
		ft_done(&recv->op);
		FT_EQ(recv->op.entry.len, LARGE);
		recv->op.done = false;
	}
	FAILED(TRECV(&sharing->srx, .tag = 5, .flags = FI_PEEK), FI_ENOMSG);
	recv->flags = FI_CLAIM;
	DELIVERED(send, xfer_post(recv));
	ft_sharing_close(sharing);
}

FT_TEST(shared, receives_outlast_a_member_and_can_be_cancelled)
{
	struct ft_sharing *sharing = ft_sharing_start(&(struct ft_setup){ .counters = true });
	struct xfer *kept = RECV(&sharing->srx, .len = LARGE), *cancelled;
	struct xfer *dropped = TSEND(sharing->member[0], .len = SMALL, .addr = TO(sharing, 1));

	UNEXPECTED(sharing->member[1], 1, 1);
	DONE(dropped);
	ft_close(sharing->member[1]);
	sharing->member[1] = NULL;
	cancelled = TRECV(&sharing->srx, .len = SMALL);
	PENDING(cancelled);
	FT_OK(fi_cancel(&sharing->srx.ep->fid, &cancelled->op));
	FAILED(cancelled, FI_ECANCELED);
	DELIVERED(SEND(sharing->member[0], .len = LARGE, .addr = TO(sharing, 2)), kept);
	FT_EQ(fi_cntr_read(sharing->member[2]->cntr[FT_RECV]), ft_is(1));
	FT_EQ(fi_cntr_readerr(sharing->member[0]->cntr[FT_RECV]), ft_is(1));
	RECV(&sharing->srx, .len = SMALL);
	ft_sharing_close(sharing);
}

/* The sender does not poll, so each message is still arriving when its member closes. */
FT_TEST(shared, a_closing_member_gives_back_the_receive_that_it_has_taken, .on = FT_TCP)
{
	struct ft_sharing *sharing = ft_sharing_start(NULL);
	struct iovec iov = { ft_alloc(LARGE), LARGE };

	for (int i = 1; i <= 2; i++) {
		uint64_t flags = i == 1 ? FI_MULTI_RECV : 0;
		struct xfer *send = SEND(sharing->member[0], .len = LARGE, .addr = TO(sharing, i));
		struct ft_op op = { 0 };
		struct fi_msg msg = { &iov, NULL, 1, FI_ADDR_UNSPEC, &op, 0 };

		UNEXPECTED(sharing->member[i], 1, 1);
		ft_barrier_idle();
		if (ft_is(1)) {
			FT_POST(fi_recvmsg(sharing->srx.ep, &msg, flags));
			ft_close(sharing->member[i]);
			sharing->member[i] = NULL;
			ft_poll(sharing->member[0]);
			FT_TRUE(op.done);
			ft_failed(&op, FI_ECANCELED);
			FT_EQ(op.entry.flags, FI_RECV | FI_MSG | flags);
		}
		ft_barrier_idle();
		if (send->mine)
			ft_wait(&send->op);
	}
	ft_sharing_close(sharing);
}

FT_TEST(shared, completion_is_as_selective_as_the_members_binding, .on = FT_ANY)
{
	struct ft_sharing *sharing =
		ft_sharing_start(&(struct ft_setup){ .selective = FI_RECV, .counters = true });
	struct xfer *silent = RECV(&sharing->srx, .len = SMALL);
	struct xfer *reported = RECV(&sharing->srx, .len = SMALL, .flags = FI_COMPLETION);

	DONE(SEND(sharing->member[0], .len = SMALL));
	DELIVERED(SEND(sharing->member[0], .len = SMALL), reported);
	FT_TRUE(!silent->op.done);
	FT_EQ(fi_cntr_read(sharing->member[0]->cntr[FT_RECV]), ft_is(1) ? 2 : 0);
	ft_sharing_close(sharing);
}

FT_TEST(shared, control_calls, .on = FT_SELF)
{
	struct ft_sharing *sharing = ft_sharing_start(NULL);
	struct ft_node *first = sharing->member[0],
		       *stranger = ft_open(&(struct ft_setup){ .disabled = true });
	struct ft_node *own_av = ft_open(&(struct ft_setup){ .sibling = first, .disabled = true });
	struct fid_ep *srx = sharing->srx.ep, *other;
	struct ft_name name = { .len = sizeof(name.bytes) };

	FT_RET(fi_close(&srx->fid), -FI_EBUSY);
	FT_RET(fi_ep_bind(first->ep, &srx->fid, 0), -FI_EINVAL);
	FT_RET(fi_ep_bind(first->ep, &sharing->stx->fid, 0), -FI_EINVAL);
	FT_RET(fi_ep_bind(stranger->ep, &srx->fid, 0), -FI_EINVAL);
	FT_RET(fi_ep_bind(stranger->ep, &sharing->stx->fid, 0), -FI_EINVAL);
	FT_RET(fi_ep_bind(own_av->ep, &srx->fid, 0), -FI_EINVAL);
	FT_RET(fi_ep_bind(srx, &first->cq->fid, FI_RECV), -FI_EINVAL);
	FT_RET(fi_inject(srx, NULL, 0, 0), -FI_EOPNOTSUPP);
	FT_RET(fi_getname(&srx->fid, name.bytes, &name.len), -FI_ENOSYS);
	FT_RET(fi_recv(srx, NULL, 0, NULL, 77, NULL), -FI_EINVAL);
	FT_RET(fi_srx_context(first->domain, &(struct fi_rx_attr){ .iov_limit = 1000 }, &other,
			      NULL),
	       -FI_EINVAL);

	/* A receive may be posted before any endpoint is bound. */
	FT_OK(fi_srx_context(first->domain, NULL, &other, NULL));
	struct ft_node early = { .ep = other, .info = first->info };
	struct xfer *recv = RECV(&early, .len = SMALL);

	FT_OK(fi_ep_bind(own_av->ep, &other->fid, 0));
	FT_OK(fi_enable(own_av->ep));
	ft_connect(own_av);
	DELIVERED(SEND(own_av, .len = SMALL), recv);
	ft_close(own_av);
	FT_OK(fi_close(&other->fid));
	ft_sharing_close(sharing);
}

FT_TEST(shared, datagram_endpoints)
{
	struct ft_sharing *sharing = ft_sharing_start(&(struct ft_setup){ .type = FI_EP_DGRAM });
	struct ft_node *first = sharing->member[0];

	for (int i = 0; i < FT_MEMBERS; i++) {
		struct xfer *recv = RECV(&sharing->srx, .len = SMALL, .directed = true), *send;

		DELIVERED(SEND(first, .len = SMALL, .addr = TO(sharing, i)), recv);
		ft_barrier();
		send = TSEND(first, .len = INJECT_SIZE, .addr = TO(sharing, i));
		UNEXPECTED(sharing->member[i], 1, 1);
		DELIVERED(send, TRECV(&sharing->srx, .len = INJECT_SIZE));
		ft_expect_path(ft_is(1) ? sharing->member[i] : first, "eager");
	}
	ft_sharing_close(sharing);
}

/* Rank 0 is the server. A connection's end must leave the shared receives to the others. */
/* A server posts its buffers before its first client comes, and again after its last has gone. */
FT_TEST(shared, addresses_are_ignored_between_connections, .on = FT_SELF)
{
	struct ft_node *msg = ft_open(&(struct ft_setup){ .type = FI_EP_MSG });
	struct ft_node *rdm = ft_open(&(struct ft_setup){ .type = FI_EP_RDM });
	struct fi_rx_attr attr = { .caps = FI_MSG | FI_RECV | FI_DIRECTED_RECV };
	struct fid_ep *srx, *ep;

	FT_OK(fi_srx_context(msg->domain, &attr, &srx, NULL));
	FT_OK(fi_recv(srx, NULL, 0, NULL, 0, NULL));
	FT_OK(fi_close(&srx->fid));

	ft_case("in a domain that was opened for another type");
	FT_OK(fi_srx_context(rdm->domain, &attr, &srx, NULL));
	FT_RET(fi_recv(srx, NULL, 0, NULL, 0, NULL), -FI_EINVAL);
	FT_OK(fi_endpoint(rdm->domain, msg->info, &ep, NULL));
	FT_OK(fi_ep_bind(ep, &srx->fid, 0));
	FT_OK(fi_close(&ep->fid));
	FT_OK(fi_recv(srx, NULL, 0, NULL, 0, NULL));
	FT_OK(fi_close(&srx->fid));
}

FT_TEST(shared, connected_endpoints, .on = FT_SHM | FT_TCP)
{
	struct ft_sharing sharing = { .srx.peer = { FI_ADDR_NOTAVAIL, FI_ADDR_NOTAVAIL } };
	struct xfer *recv[FT_MEMBERS];

	for (int i = 0; i < FT_MEMBERS; i++) {
		struct ft_node *node = sharing.member[i] = ft_open(&(struct ft_setup){
			.type = FI_EP_MSG, .sibling = sharing.member[0], .disabled = true });
		struct ft_name mine = ft_is(0) ? ft_listen(node) : (struct ft_name){ 0 };
		struct fi_info *info;

		ft_allgather(&mine, sizeof(mine), node->name);
		if (!i) {
			sharing.srx.info = node->info;
			FT_OK(fi_stx_context(node->domain, NULL, &sharing.stx, NULL));
			FT_OK(fi_srx_context(node->domain, NULL, &sharing.srx.ep, NULL));
		}
		info = ft_is(0) ? ft_cm_expect(node, FI_CONNREQ).info : fi_dupinfo(node->info);
		info->ep_attr->tx_ctx_cnt = info->ep_attr->rx_ctx_cnt = FI_SHARED_CONTEXT;
		ft_open_endpoint(node, info);
		fi_freeinfo(info);
		FT_OK(fi_ep_bind(node->ep, &sharing.stx->fid, 0));
		FT_OK(fi_ep_bind(node->ep, &sharing.srx.ep->fid, 0));
		FT_OK(fi_enable(node->ep));
		FT_OK(ft_is(0) ? fi_accept(node->ep, NULL, 0) :
				 fi_connect(node->ep, node->name[0].bytes, NULL, 0));
		ft_cm_expect(node, FI_CONNECTED);
		recv[i] = RECV(&sharing.srx, .len = LARGE);
	}
	for (int i = 0; i < FT_MEMBERS; i++) {
		struct ft_node *node = sharing.member[i];

		DELIVERED(SEND(node, .len = LARGE), recv[i]);
		ft_expect_rendezvous(node);
		ft_barrier();
		if (ft_is(0))
			FT_OK(fi_shutdown(node->ep, 0));
		ft_cm_expect(node, FI_SHUTDOWN);
	}
	ft_sharing_close(&sharing);
}
