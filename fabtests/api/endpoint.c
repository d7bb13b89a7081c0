/* SPDX-License-Identifier: BSD-2-Clause */
/* An endpoint's life, and calls that it must refuse while staying usable. */
#include <stdlib.h>

#include <rdma/fi_collective.h>

#include "harness/xfer.h"

/* Each kind of transfer, by its vector form, with the tagged and the atomic ones last. */
static ssize_t vector_call(struct ft_node *node, int which, const struct iovec *iov, size_t count,
			   fi_addr_t addr)
{
	switch (which) {
	case XFER_SEND:
		return fi_sendv(node->ep, iov, NULL, count, addr, NULL);
	case XFER_RECV:
		return fi_recvv(node->ep, iov, NULL, count, addr, NULL);
	case XFER_WRITE:
		return fi_writev(node->ep, iov, NULL, count, addr, 0, KEY, NULL);
	case XFER_READ:
		return fi_readv(node->ep, iov, NULL, count, addr, 0, KEY, NULL);
	case XFER_READ + 1:
		return fi_tsendv(node->ep, iov, NULL, count, addr, 0, NULL);
	case XFER_READ + 2:
		return fi_trecvv(node->ep, iov, NULL, count, addr, 0, 0, NULL);
	default:
		return fi_atomicv(node->ep, (const struct fi_ioc *)iov, NULL, count, addr, 0, KEY,
				  FI_UINT8, FI_SUM, NULL);
	}
}

enum { CALLS = XFER_READ + 4 };

/* Nothing of what was refused shows later, as an entry or as a message. */
static void no_trace(struct ft_node *node)
{
	USABLE(node);
	FAILED(TRECV(node, .ignore = UINT64_MAX, .flags = FI_PEEK), FI_ENOMSG);
	FT_TRUE(STAILQ_EMPTY(&node->unclaimed));
}

FT_TEST(endpoint, bad_vectors, .on = FT_ANY)
{
	struct ft_node *node = ft_start(NULL);
	char *buf = xfer_window(node, SMALL);
	struct iovec many[FT_IOV_MAX + 1];
	struct iovec wrapping[] = { { buf, SIZE_MAX }, { buf, 2 } };

	for (size_t i = 0; i < FT_COUNT(many); i++)
		many[i] = (struct iovec){ buf, 1 };
	/* The second time, a connection is there and the short cut is open. */
	for (int round = 0; round < 2; round++) {
		for (int call = 0; call < CALLS; call++) {
			ft_case("call %d", call);
			FT_RET(vector_call(node, call, many, FT_COUNT(many), node->peer[1]),
			       -FI_EINVAL);
			FT_RET(vector_call(node, call, wrapping, 2, node->peer[1]), -FI_EMSGSIZE);
			FT_RET(vector_call(node, call, many, 1, 2), -FI_EINVAL);
			FT_RET(vector_call(node, call, many, 1, UINT64_C(1) << 32), -FI_EINVAL);
		}
		no_trace(node);
	}
}

FT_TEST(endpoint, bad_remote_vectors, .on = FT_ANY)
{
	struct ft_node *node = ft_start(NULL);
	struct iovec iov = { xfer_window(node, SMALL), FT_IOV_MAX + 1 };
	struct fi_rma_iov far[FT_IOV_MAX + 1];
	struct fi_msg_rma msg = { &iov, NULL, 1, node->peer[1], far, FT_COUNT(far), NULL, 0 };

	for (size_t i = 0; i < FT_COUNT(far); i++)
		far[i] = (struct fi_rma_iov){ i, 1, KEY };
	FT_RET(fi_writemsg(node->ep, &msg, 0), -FI_EINVAL);
	FT_RET(fi_readmsg(node->ep, &msg, 0), -FI_EINVAL);
	msg.rma_iov_count = 2;
	FT_RET(fi_writemsg(node->ep, &msg, 0), -FI_EINVAL);
	far[0].len = SIZE_MAX;
	far[1].len = iov.iov_len + 1;
	FT_TRUE(fi_writemsg(node->ep, &msg, 0) < 0);
	FT_TRUE(fi_readmsg(node->ep, &msg, 0) < 0);
	no_trace(node);
}

FT_TEST(endpoint, inject_too_large, .on = FT_ANY)
{
	struct ft_node *node = ft_start(NULL);

	USABLE(node);
	for (int i = 0; i < 9 && ft_rank == 0; i++) {
		struct xfer *xfer =
			XFER(node, i / 3 ? XFER_SEND : XFER_WRITE, .len = INJECT_SIZE + 1,
			     .tagged = i / 6, .form = i % 3 ? INJECT : INJECT_DATA,
			     .flags = i % 3 == 2 ? FI_INJECT : 0, .seed = 1);

		FT_RET(xfer_try(xfer), -FI_EMSGSIZE);
	}
	ft_barrier();
	FAILED(TRECV(node, .ignore = UINT64_MAX, .flags = FI_PEEK), FI_ENOMSG);
	FAILED(WRITE(node, .len = INJECT_SIZE, .flags = FI_INJECT), FI_EKEYREJECTED);
	FT_TRUE(STAILQ_EMPTY(&node->unclaimed));
}

FT_TEST(endpoint, unknown_flags, .on = FT_SELF)
{
	/* The last is FI_AUTH_KEY in libfabric 2. */
	static const uint64_t flags[] = { FI_TRIGGER, FI_MULTICAST, FI_COMMIT_COMPLETE,
					  UINT64_C(1) << 57 };
	struct ft_node *node = ft_start(NULL);

	for (size_t i = 0; i < 4 * FT_COUNT(flags); i++) {
		ft_case("kind %zu, flag %zu", i % 4, i / 4);
		FT_RET(xfer_try(XFER(node, i % 4, .len = SMALL, .flags = flags[i / 4])),
		       -FI_EBADFLAGS);
	}
	no_trace(node);
}

FT_TEST(endpoint, excluded_by_caps, .on = FT_SELF)
{
	static const uint64_t needs[CALLS] = { FI_MSG | FI_SEND,    FI_MSG | FI_RECV,
					       FI_RMA | FI_WRITE,   FI_RMA | FI_READ,
					       FI_TAGGED | FI_SEND, FI_TAGGED | FI_RECV,
					       FI_ATOMIC | FI_WRITE };

	for (int own = 0; own < CALLS; own++) {
		struct ft_setup setup = { .hints = ft_hints() };
		struct iovec iov = { ft_alloc(1), 1 };
		struct ft_node *node;

		setup.hints->caps = needs[own];
		node = ft_start(&setup);
		for (int call = 0; call < CALLS; call++) {
			ft_case("call %d with the caps of %d", call, own);
			FT_RET(vector_call(node, call, &iov, 1, node->peer[0]),
			       call == own ? 0 : -FI_EOPNOTSUPP);
		}
		if (own != XFER_SEND)
			FT_RET(fi_inject(node->ep, NULL, 0, node->peer[0]), -FI_EOPNOTSUPP);
		ft_close(node);
	}
}

/* Regions belong to the domain, but an endpoint that did not ask to be a target is none. */
FT_TEST(endpoint, not_a_target)
{
	struct ft_setup setup = { .hints = ft_hints() };
	struct ft_node *node;
	char *buf;

	if (ft_is(1))
		setup.hints->caps = FI_MSG;
	node = ft_start(&setup);
	buf = xfer_window(node, LARGE);
	EACH_CLASS(len) {
		FAILED(WRITE(node, .len = len, .key = KEY), FI_EACCES);
		FAILED(READ(node, .len = len, .key = KEY), FI_EACCES);
	}
	USABLE(node);
	ft_verify_blank(buf, LARGE);
}

FT_TEST(endpoint, enabling, .on = FT_SELF)
{
	struct ft_node *node = ft_open(&(struct ft_setup){ .no_cq = true, .disabled = true });
	struct fi_cq_attr attr = { .format = FI_CQ_FORMAT_TAGGED };
	struct iovec iov = { ft_alloc(1), 1 };
	struct fid_ep *bare;

	for (int call = 0; call < CALLS; call++)
		FT_RET(vector_call(node, call, &iov, 1, 0), -FI_EOPBADSTATE);
	FT_RET(fi_enable(node->ep), -FI_ENOCQ);
	FT_OK(fi_cq_open(node->domain, &attr, &node->cq, NULL));
	FT_OK(fi_ep_bind(node->ep, &node->cq->fid, FI_TRANSMIT));
	FT_RET(fi_enable(node->ep), -FI_ENOCQ);
	FT_OK(fi_ep_bind(node->ep, &node->cq->fid, FI_RECV));
	FT_RET(fi_ep_bind(node->ep, &node->av->fid, 0), -FI_EINVAL);
	FT_RET(fi_ep_bind(node->ep, &node->domain->fid, 0), -FI_EINVAL);
	FT_OK(fi_enable(node->ep));
	FT_RET(fi_ep_bind(node->ep, &node->cq->fid, FI_RECV), -FI_EOPBADSTATE);

	FT_OK(fi_endpoint(node->domain, node->info, &bare, NULL));
	FT_OK(fi_ep_bind(bare, &node->cq->fid, FI_TRANSMIT | FI_RECV));
	FT_RET(fi_enable(bare), -FI_ENOAV);
	FT_OK(fi_close(&bare->fid));
	ft_connect(node);
	USABLE(node);
}

FT_TEST(endpoint, objects_of_another_domain, .on = FT_SELF)
{
	struct ft_node *other = ft_start(&(struct ft_setup){ .counters = true }),
		       *node = ft_open(NULL);
	struct fid_ep *ep;

	FT_OK(fi_endpoint(node->domain, node->info, &ep, NULL));
	FT_TRUE(fi_ep_bind(ep, &other->cq->fid, FI_TRANSMIT) < 0);
	FT_TRUE(fi_ep_bind(ep, &other->av->fid, 0) < 0);
	FT_TRUE(fi_ep_bind(ep, &other->cntr[0]->fid, FI_SEND) < 0);
	FT_OK(fi_close(&ep->fid));
	USABLE(other);
}

FT_TEST(endpoint, busy_objects, .on = FT_SELF)
{
	struct ft_node *node = ft_start(&(struct ft_setup){ .counters = true });
	struct fid *busy[] = { &node->cq->fid, &node->cntr[0]->fid, &node->av->fid,
			       &node->domain->fid, &node->fabric->fid };

	for (size_t i = 0; i < FT_COUNT(busy); i++)
		FT_RET(fi_close(busy[i]), -FI_EBUSY);
	USABLE(node);
}

/* Whatever is pending goes without an entry, and its buffer is the program's again. */
FT_TEST(endpoint, close_drops_work, .on = FT_ANY)
{
	struct ft_node *node = ft_start(NULL);
	struct xfer *pending[] = { RECV(node, .len = LARGE),
				   RECV(node, .len = LARGE, .flags = FI_MULTI_RECV),
				   TSEND(node, .len = LARGE, .tag = 1),
				   TSEND(node, .len = SMALL, .flags = FI_MATCH_COMPLETE),
				   TSEND(node, .len = SMALL, .flags = FI_FENCE) };
	struct fi_cq_tagged_entry entry;

	UNEXPECTED(node, 1, 2);
	DONE(TRECV(node, .tag = 1, .flags = FI_PEEK | FI_CLAIM));
	ft_barrier_idle();
	FT_OK(fi_close(&node->ep->fid));
	node->ep = NULL;
	for (size_t i = 0; i < FT_COUNT(pending); i++)
		xfer_free(pending[i]);
	FT_RET(fi_cq_read(node->cq, &entry, 1), -FI_EAGAIN);
}

/*
 * libfabric calls through the tables of operations without checking for NULL, so every slot must
 * hold a function.
 */
FT_TEST(endpoint, declined, .on = FT_SELF)
{
	struct ft_node *node = ft_start(NULL);
	size_t value = 0, len = sizeof(value);
	struct fid_ep *ep = node->ep;
	void *object;

	FT_RET(fi_getopt(&ep->fid, FI_OPT_ENDPOINT, 999, &value, &len), -FI_ENOPROTOOPT);
	FT_RET(fi_setopt(&ep->fid, FI_OPT_ENDPOINT, 999, &value, len), -FI_ENOPROTOOPT);
	FT_RET(fi_setopt(&ep->fid, 999, FI_OPT_MIN_MULTI_RECV, &value, len), -FI_ENOPROTOOPT);
	FT_TRUE(fi_setopt(&ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, ft_alloc(1), 1) < 0);
	FT_RET(fi_open_ops(&ep->fid, "other", 0, &object, NULL), -FI_ENOSYS);
	FT_RET(fi_open_ops(&node->cq->fid, "other", 0, &object, NULL), -FI_ENOSYS);
	FT_RET(fi_passive_ep(node->fabric, node->info, (void *)&object, NULL), -FI_EINVAL);
	FT_RET(fi_tx_context(ep, 0, NULL, (void *)&object, NULL), -FI_ENOSYS);
	FT_RET(fi_rx_context(ep, 0, NULL, (void *)&object, NULL), -FI_ENOSYS);
	FT_RET(fi_connect(ep, node->name[0].bytes, NULL, 0), -FI_ENOSYS);
	FT_RET(fi_accept(ep, NULL, 0), -FI_ENOSYS);
	FT_RET(fi_shutdown(ep, 0), -FI_ENOSYS);
	FT_RET(fi_getpeer(ep, &value, &len), -FI_ENOSYS);
	FT_RET(fi_join(ep, node->name[0].bytes, 0, (void *)&object, NULL), -FI_ENOSYS);
	FT_RET(fi_av_set(node->av, &(struct fi_av_set_attr){ 0 }, (void *)&object, NULL),
	       -FI_ENOSYS);
	FT_RET(fi_query_collective(node->domain, FI_BARRIER, &(struct fi_collective_attr){ 0 }, 0),
	       -FI_ENOSYS);
	FT_RET(fi_control(&node->domain->fid, FI_ALIAS, NULL), -FI_ENOSYS);
	FT_RET(fi_control(&node->av->fid, FI_ALIAS, NULL), -FI_ENOSYS);
	USABLE(node);
}

/* The call fails, and adds one line with this text to the log. */
#define LOGGED(call, text) \
	do { \
		size_t before_ = ft_output_count("refused " text); \
		FT_TRUE((call) < 0); \
		FT_EQ(ft_output_count("refused " text), before_ + 1); \
	} while (0)

FT_TEST(endpoint, refusals_are_logged, .on = FT_SELF, .by_name = true)
{
	struct ft_node *node = ft_start(NULL);
	struct ft_node *idle = ft_open(&(struct ft_setup){ .no_cq = true, .disabled = true });
	struct iovec iov = { xfer_window(node, LARGE), 1 };
	struct fi_msg msg = { .addr = node->peer[0] };
	struct fi_cq_tagged_entry entry;
	struct fid_ep *ep = node->ep;
	void *object;

	FT_CHECK(getenv("FI_LOG_LEVEL"), "this test needs FI_LOG_LEVEL=warn");
	USABLE(node);
	FT_RET(fi_cq_read(node->cq, &entry, 1), -FI_EAGAIN);
	FT_EQ(ft_output_count("refused fi_"), 0);

	LOGGED(fi_inject(ep, NULL, 0, 99), "fi_send: the address is not in the AV");
	LOGGED(fi_tinject(ep, iov.iov_base, LARGE, 0, 0), "fi_tsend: 1048589 bytes are more than");
	LOGGED(fi_sendmsg(ep, &msg, FI_TRIGGER), "fi_send: flags 0x100000");
	LOGGED(fi_readv(ep, &iov, NULL, 99, 0, 0, KEY, NULL), "fi_read: its 99 iovecs");
	LOGGED(fi_inject_atomic(ep, &iov, 1, 0, 0, KEY, FI_FLOAT, FI_BOR), "fi_atomic: op");
	LOGGED(fi_recv(idle->ep, NULL, 0, NULL, 0, NULL), "fi_recv: the endpoint is not enabled");
	LOGGED(fi_enable(idle->ep), "fi_enable: no CQ");
	LOGGED(fi_ep_bind(ep, &node->cq->fid, FI_RECV), "fi_ep_bind: this direction has a CQ");
	LOGGED(fi_setopt(&ep->fid, FI_OPT_ENDPOINT, 999, NULL, 0), "fi_setopt: option 999");
	LOGGED(fi_cq_sread(node->cq, &entry, 1, NULL, 0), "fi_cq_sread: the CQ was opened with");
	LOGGED(fi_close(&node->cq->fid), "fi_close: the CQ is still bound");
	LOGGED(fi_close(&node->domain->fid), "fi_close: the domain has");
	LOGGED(fi_mr_reg(node->domain, &iov, 1, REMOTE_ACCESS, 0, KEY, 0, (void *)&object, NULL),
	       "fi_mr_reg: key 0x4d is in use");
	LOGGED(fi_cntr_open(node->domain, &(struct fi_cntr_attr){ .wait_obj = FI_WAIT_MUTEX_COND },
			    (void *)&object, NULL),
	       "fi_cntr_open: wait_obj");
	LOGGED(fi_eq_open(node->fabric, NULL, (void *)&object, NULL), "fi_eq_open: attr");
	LOGGED(fi_poll_open(node->domain, NULL, (void *)&object), "fi_poll_open");
	LOGGED(fi_accept(ep, NULL, 0), "fi_accept");
}
