/* SPDX-License-Identifier: BSD-2-Clause */
/* Scalable endpoints: naming contexts, their independence, threads, and their control calls. */
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "harness/scalable.h"
#include "harness/usage.h"
#include "harness/xfer.h"

enum { CONTEXTS = 3 };

FT_TEST(scalable, every_context_reaches_every_other)
{
	struct ft_scalable *sep = ft_scalable_start(NULL, CONTEXTS);

	for (int i = 0; i < CONTEXTS * CONTEXTS; i++) {
		struct ft_node *tx = sep->tx[i / CONTEXTS], *rx = sep->rx[i % CONTEXTS];
		int from = i % 2, to = 1 - from;
		fi_addr_t addr = ft_rx_addr(sep, to, i % CONTEXTS);

		EACH_CLASS(len) {
			struct xfer *send =
				TSEND(tx, .from = from, .to = to, .len = len, .addr = &addr);

			DELIVERED(send,
				  TRECV(rx, .from = from, .to = to, .len = len, .directed = true));
		}
	}
	for (int i = 0; i < CONTEXTS; i++)
		ft_expect_rendezvous(sep->rx[i]);
	ft_scalable_close(sep, false);
}

FT_TEST(scalable, a_message_goes_only_to_the_context_that_it_names, .on = FT_ANY)
{
	struct ft_scalable *sep = ft_scalable_start(NULL, CONTEXTS);
	struct xfer *recv[CONTEXTS];
	uint64_t sum = 0;

	for (int i = 0; i < CONTEXTS; i++)
		recv[i] = RECV(sep->rx[i], .len = SMALL);
	for (int i = CONTEXTS - 1; i >= 0; i--) {
		DELIVERED(SEND(sep->tx[i], .len = SMALL, .form = (enum xfer_form)i), recv[i]);
		if (i)
			PENDING(recv[0]);
		ft_expect_path(sep->tx[i], "eager");
		sum += ft_path_ops(sep->rx[i], NULL, NULL);
	}
	FT_EQ(ft_path_ops(&sep->whole, NULL, NULL), sum);
	ft_scalable_close(sep, false);
}

/* MPICH puts a context's index in a receive's source address too. */
FT_TEST(scalable, a_directed_receive_names_the_whole_endpoint, .ranks = 3)
{
	struct ft_scalable *sep = ft_scalable_start(NULL, CONTEXTS);
	fi_addr_t to = ft_rx_addr(sep, 1, 1), with_index = ft_rx_addr(sep, 0, 1);
	struct xfer *other = TRECV(sep->rx[1], .len = SMALL, .from = 2, .to = 1, .directed = true);
	struct xfer *early = TSEND(sep->tx[2], .len = SMALL, .addr = &to), *recv;

	UNEXPECTED(sep->rx[1], 1, 1);
	DELIVERED(early, TRECV(sep->rx[1], .len = SMALL, .addr = &with_index));
	recv = TRECV(sep->rx[1], .len = LARGE, .directed = true);
	ft_barrier();
	DELIVERED(TSEND(sep->tx[0], .len = LARGE, .addr = &to), recv);
	PENDING(other);
	DELIVERED(TSEND(sep->tx[2], .len = SMALL, .from = 2, .to = 1, .addr = &to), other);
	ft_scalable_close(sep, false);
}

FT_TEST(scalable, rma_and_atomics, .on = FT_ANY)
{
	struct ft_scalable *sep = ft_scalable_start(NULL, CONTEXTS);
	uint64_t *window = xfer_window(sep->rx[0], LARGE), one = 1, before;
	size_t count;

	for (int i = 0; i < CONTEXTS; i++) {
		EACH_CLASS(len) {
			DONE(WRITE(sep->tx[i], .len = len, .key = KEY, .seed = len + (size_t)i));
			READ_AS(READ(sep->tx[(i + 1) % CONTEXTS], .len = len, .key = KEY),
				len + (size_t)i);
		}
	}
	ft_barrier();
	*window = 0;
	ft_barrier();
	for (int i = 0; ft_is(0) && i < CONTEXTS; i++) {
		struct ft_op op = { 0 };

		FT_POST(fi_fetch_atomic(sep->tx[i]->ep, &one, 1, NULL, &before, NULL,
					sep->tx[i]->peer[1], 0, KEY, FI_UINT64, FI_SUM, &op));
		ft_done(&op);
		FT_EQ(before, i);
		ft_expect_path(sep->tx[i], "atomic");
	}
	FT_OK(fi_atomicvalid(sep->whole.ep, FI_UINT64, FI_SUM, &count));
	ft_scalable_close(sep, false);
}

FT_TEST(scalable, talks_to_a_plain_endpoint)
{
	struct ft_scalable *sep = ft_rank ? NULL : ft_scalable_open(NULL, 2, 1);
	struct ft_node *plain = ft_rank ? ft_open(NULL) : NULL, *tx = plain, *rx = plain;
	struct xfer *send;

	ft_connect(sep ? &sep->whole : plain);
	if (sep) {
		tx = ft_tx_open(sep, 1);
		rx = ft_rx_open(sep, 0);
		tx->peer[1] = rx->peer[1];
	}
	EACH_CLASS(len) {
		send = SEND(tx, .len = len);
		DELIVERED(send, RECV(rx, .len = len, .directed = true));
		send = SEND(tx, .from = 1, .len = len);
		DELIVERED(send, RECV(rx, .from = 1, .len = len, .directed = true));
	}
	ft_expect_rendezvous(rx);
	ft_barrier();
	if (sep)
		ft_scalable_close(sep, true);
}

/* Whichever context is polled accepts the socket, and the one that is named must get it. */
FT_TEST(scalable, a_context_needs_no_other_to_be_polled)
{
	struct ft_scalable *sep = ft_scalable_open(NULL, CONTEXTS, CONTEXTS);
	struct xfer *send, *recv;

	ft_connect(&sep->whole);
	send = SEND(ft_tx_open(sep, ft_is(0) ? 2 : 1), .len = SMALL, .flags = FI_DELIVERY_COMPLETE);
	PENDING(send);
	ft_context_close(&sep->tx[1]);
	recv = RECV(ft_rx_open(sep, 2), .len = SMALL);
	DELIVERED(send, recv);
	ft_expect_path(sep->rx[2], "eager");
	ft_scalable_close(sep, false);
}

FT_TEST(scalable, a_context_that_does_not_exist)
{
	struct ft_scalable *sep = ft_scalable_open(NULL, 3, 2);
	struct ft_node *tx;
	fi_addr_t addr;

	ft_connect(&sep->whole);
	tx = ft_tx_open(sep, 0);
	ft_rx_open(sep, 0);
	ft_tx_open(sep, 2);
	for (int index = 2; index < 4; index++) {
		addr = ft_rx_addr(sep, 1, index);
		FAILED(SEND(tx, .len = SMALL, .addr = &addr, .flags = FI_DELIVERY_COMPLETE),
		       FI_EADDRNOTAVAIL);
	}
	FT_RET(fi_send(tx->ep, NULL, 0, NULL, ft_rx_addr(sep, 1, FT_CONTEXTS_MAX), NULL),
	       -FI_EINVAL);
	FT_RET(fi_send(tx->ep, NULL, 0, NULL, fi_rx_addr(77, 1, FT_RX_CTX_BITS), NULL), -FI_EINVAL);
	FT_RET(fi_send(tx->ep, NULL, 0, NULL, FI_ADDR_UNSPEC, NULL), -FI_EINVAL);
	struct xfer *send = SEND(tx, .len = SMALL);

	DELIVERED(send, RECV(sep->rx[0], .len = SMALL, .directed = true));
	ft_scalable_close(sep, false);
}

FT_TEST(scalable, removing_an_address_removes_its_contexts)
{
	struct ft_scalable *sep = ft_scalable_start(NULL, 2);
	struct ft_node *whole = &sep->whole;

	for (int round = 0; round < 2; round++) {
		struct xfer *send = SEND(sep->tx[1], .len = MEDIUM);

		DELIVERED(send, RECV(sep->rx[1], .len = MEDIUM));
		FT_OK(fi_av_remove(whole->av, &whole->peer[1], 1, 0));
		FT_RET(fi_inject(sep->tx[1]->ep, NULL, 0, sep->tx[1]->peer[1]), -FI_EINVAL);
		FT_EQ(ft_insert(whole, &whole->name[1]), whole->peer[1]);
	}
	ft_scalable_close(sep, false);
}

FT_TEST(scalable, a_context_closes_alone_and_opens_again)
{
	struct ft_scalable *sep = ft_scalable_start(NULL, 2);
	struct xfer *dropped = TSEND(sep->tx[1], .len = LARGE, .tag = 1), *send, *recv;
	struct xfer *injected = TSEND(sep->tx[1], .len = SMALL, .tag = 2, .form = INJECT);
	struct xfer *posted = TRECV(sep->rx[1], .len = SMALL, .tag = 3);

	UNEXPECTED(sep->rx[1], 1, 2);
	ft_context_close(ft_is(0) ? &sep->tx[1] : &sep->rx[1]);
	xfer_free(dropped);
	xfer_free(posted);
	send = SEND(sep->tx[1] ? sep->tx[1] : sep->tx[0], .from = 1, .len = LARGE);
	DELIVERED(send, RECV(sep->rx[1] ? sep->rx[1] : sep->rx[0], .from = 1, .len = LARGE));

	(ft_is(0) ? ft_tx_open : ft_rx_open)(sep, 1);
	DELIVERED(injected, TRECV(sep->rx[1], .len = SMALL, .tag = 2));
	/* Neither the dropped send nor the dropped receive takes part any more. */
	for (uint64_t tag = 1; tag <= 3; tag += 2) {
		send = TSEND(sep->tx[1], .len = SMALL, .tag = tag);
		recv = TRECV(sep->rx[1], .len = LARGE, .tag = tag);
		DELIVERED(send, recv);
	}
	ft_scalable_close(sep, false);
}

/* Over RC, these are direct once the first have brought a grant, and so are in flight at the close.
 */
FT_TEST(scalable, a_context_closes_with_reads_in_flight)
{
	enum { COUNT = 8 };
	struct ft_scalable *sep = ft_scalable_start(NULL, 2);
	struct xfer *dropped[COUNT], *send;

	xfer_window(sep->rx[0], SMALL);
	for (int i = 0; i < COUNT; i++)
		DONE(WRITE(sep->tx[1], .len = SMALL, .key = KEY, .flags = FI_DELIVERY_COMPLETE));
	ft_barrier();
	for (int i = 0; i < COUNT; i++)
		dropped[i] = READ(sep->tx[1], .len = SMALL, .key = KEY);
	ft_context_close(&sep->tx[1]);
	for (int i = 0; i < COUNT; i++)
		xfer_free(dropped[i]);
	ft_tx_open(sep, 1);
	send = SEND(sep->tx[1], .len = SMALL);
	DELIVERED(send, RECV(sep->rx[1], .len = SMALL));
	ft_scalable_close(sep, false);
}

FT_TEST(scalable, closing_a_context_sends_what_was_injected)
{
	struct ft_scalable *sep = ft_scalable_start(NULL, 2);
	enum { COUNT = 200 };
	struct xfer *send[COUNT];

	for (int i = 0; i < COUNT; i++)
		send[i] = SEND(sep->tx[1], .len = 1000, .form = INJECT);
	if (ft_is(0)) {
		ft_scalable_close(sep, true);
		return;
	}
	for (int i = 0; i < COUNT; i++)
		DELIVERED(send[i], RECV(sep->rx[1], .len = 1000));
	ft_scalable_close(sep, true);
}

/* What a peer costs depends on the contexts that talk, and not on how many there are. */
FT_TEST(scalable, unused_contexts_cost_a_peer_nothing, .on = FT_SHM | FT_TCP)
{
	size_t cost[2];

	for (int i = 0; i < 2; i++) {
		size_t count = i ? FT_CONTEXTS_MAX : 2, before;
		struct ft_scalable *sep = ft_scalable_open(NULL, count, count);
		struct xfer *send;

		ft_connect(&sep->whole);
		ft_tx_open(sep, (int)count - 1);
		ft_rx_open(sep, (int)count - 1);
		before = ft_usage().descriptors;
		ft_barrier_idle();
		send = SEND(sep->tx[count - 1], .len = SMALL, .flags = FI_DELIVERY_COMPLETE);
		DELIVERED(send, RECV(sep->rx[count - 1], .len = SMALL));
		cost[i] = ft_usage().descriptors - before;
		ft_scalable_close(sep, false);
	}
	FT_EQ(cost[1], cost[0]);
}

struct thread {
	pthread_t id;
	struct ft_scalable *sep;
	int index;
};

static void *exchange_on_own_contexts(void *arg)
{
	struct thread *thread = arg;
	struct ft_scalable *sep = thread->sep;
	struct ft_node *tx = ft_tx_open(sep, thread->index), *rx = ft_rx_open(sep, thread->index);
	/* Each thread's messages go to the next one's context, and so cross another's on the way.
	 */
	fi_addr_t addr = ft_rx_addr(sep, 1 - ft_rank, (thread->index + 1) % CONTEXTS);
	uint64_t sender = (uint64_t)(thread->index + CONTEXTS - 1) % CONTEXTS;

	for (size_t i = 0; i < ft_scale(300, 30); i++) {
		size_t len = xfer_classes[i % 10 ? i % 2 : 2];
		struct xfer *recv = TRECV(rx, .from = 1 - ft_rank, .to = ft_rank, .len = len,
					  .tag = i, .directed = true);
		struct xfer *send =
			TSEND(tx, .from = ft_rank, .to = 1 - ft_rank, .len = len, .tag = i,
			      .addr = &addr, .seed = 1 + i * CONTEXTS + (size_t)thread->index);

		RECEIVED(recv, (&(struct xfer){ .from = 1 - ft_rank,
						.len = len,
						.tag = i,
						.seed = 1 + i * CONTEXTS + sender }));
		DONE(send);
	}
	ft_expect_rendezvous(tx);
	atomic_fetch_add((atomic_int *)ft_shared(), 1);
	FT_UNTIL(atomic_load((atomic_int *)ft_shared()) == 2 * CONTEXTS);
	ft_context_close(&sep->tx[thread->index]);
	ft_context_close(&sep->rx[thread->index]);
	return NULL;
}

static void run_threads(struct ft_setup setup)
{
	struct ft_scalable *sep = ft_scalable_open(&setup, CONTEXTS, CONTEXTS);
	struct thread threads[CONTEXTS];

	ft_connect(&sep->whole);
	for (int i = 0; i < CONTEXTS; i++) {
		threads[i] = (struct thread){ .sep = sep, .index = i };
		FT_OK(pthread_create(&threads[i].id, NULL, exchange_on_own_contexts, &threads[i]));
	}
	for (int i = 0; i < CONTEXTS; i++)
		pthread_join(threads[i].id, NULL);
	ft_scalable_close(sep, false);
}

FT_TEST(thread, contexts_safe)
{
	run_threads((struct ft_setup){ .threading = FI_THREAD_SAFE });
}

FT_TEST(thread, contexts_completion)
{
	run_threads((struct ft_setup){ .threading = FI_THREAD_COMPLETION });
}

/* A thread that faults on `page` stays in its handler, and so in its call, until it is released. */
static struct {
	char *page;
	atomic_bool stuck, released;
} trap;

static void stay_stuck(int signal)
{
	trap.stuck = true;
	while (!trap.released)
		usleep(100);
	mprotect(trap.page, SMALL, PROT_READ);
}

static void *inject_from_trap(void *arg)
{
	struct ft_node *tx = arg;

	FT_OK(fi_tinject(tx->ep, trap.page, SMALL, tx->peer[1], 1));
	return NULL;
}

/* With a common lock this would hang. */
static void pass_a_stuck_thread(enum fi_threading threading)
{
	struct ft_scalable *sep =
		ft_scalable_start(&(struct ft_setup){ .threading = threading }, 2);
	struct ft_node *tx = sep->tx[0];
	pthread_t thread = 0;

	ft_detach(sep->tx[0]);
	ft_detach(sep->rx[0]);
	trap.page = mmap(NULL, SMALL, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	FT_SYS(sigaction(SIGSEGV,
			 &(struct sigaction){ .sa_handler = stay_stuck, .sa_flags = SA_RESETHAND },
			 NULL));
	if (ft_is(0)) {
		FT_OK(pthread_create(&thread, NULL, inject_from_trap, tx));
		while (!trap.stuck)
			ft_relax();
	}
	EACH_CLASS(len) {
		struct xfer *send = SEND(sep->tx[1], .len = len);

		DELIVERED(send, RECV(sep->rx[1], .len = len));
	}
	ft_expect_rendezvous(sep->rx[1]);
	trap.released = true;
	if (ft_is(0))
		pthread_join(thread, NULL);
	while (!ft_event(sep->rx[0], "unexpected") && ft_is(1))
		ft_poll(sep->rx[0]);
	while (!ft_path_ops(tx, NULL, NULL) && ft_is(0))
		ft_poll(tx);
	ft_scalable_close(sep, false);
}

FT_TEST(scalable, safe_contexts_share_no_lock, .on = FT_SELF | FT_SHM)
{
	pass_a_stuck_thread(FI_THREAD_SAFE);
}

FT_TEST(scalable, completion_contexts_share_no_lock, .on = FT_SELF | FT_SHM)
{
	pass_a_stuck_thread(FI_THREAD_COMPLETION);
}

FT_TEST(scalable, control_calls, .on = FT_SELF)
{
	struct ft_scalable *sep = ft_scalable_open(NULL, 2, 2);
	struct fi_tx_attr tx_attr = { .caps = FI_TAGGED, .op_flags = FI_DELIVERY_COMPLETE };
	struct fid_ep *ep = sep->whole.ep, *tx, *rx, *again;
	struct fi_cq_attr cq_attr = { 0 };
	uint64_t flags = FI_TRANSMIT;
	struct ft_name name;
	struct fid_cq *cq;
	size_t value = 99;

	ft_connect(&sep->whole);
	FT_RET(fi_tx_context(ep, 2, NULL, &tx, NULL), -FI_EINVAL);
	FT_RET(fi_rx_context(ep, -1, NULL, &rx, NULL), -FI_EINVAL);
	FT_RET(fi_tx_context(ep, 0, &(struct fi_tx_attr){ .iov_limit = 1000 }, &tx, NULL),
	       -FI_EINVAL);
	FT_OK(fi_tx_context(ep, 1, &tx_attr, &tx, &value));
	FT_OK(fi_rx_context(ep, 1, NULL, &rx, NULL));
	FT_TRUE(tx->fid.context == &value && tx->fid.fclass == FI_CLASS_TX_CTX);
	FT_EQ(tx_attr.inject_size, INJECT_SIZE);
	FT_RET(fi_tx_context(ep, 1, NULL, &again, NULL), -FI_EBUSY);
	FT_OK(fi_control(&tx->fid, FI_GETOPSFLAG, &flags));
	FT_EQ(flags, FI_DELIVERY_COMPLETE);

	FT_RET(fi_enable(tx), -FI_ENOCQ);
	FT_OK(fi_cq_open(sep->whole.domain, &cq_attr, &cq, NULL));
	FT_RET(fi_scalable_ep_bind(ep, &cq->fid, FI_TRANSMIT), -FI_EINVAL);
	FT_OK(fi_ep_bind(tx, &cq->fid, FI_TRANSMIT | FI_RECV));
	FT_RET(fi_tinject(tx, NULL, 0, 0, 0), -FI_EOPBADSTATE);
	FT_OK(fi_enable(tx));
	FT_RET(fi_enable(rx), -FI_ENOCQ);
	FT_RET(fi_recv(rx, NULL, 0, NULL, 0, NULL), -FI_EOPBADSTATE);
	FT_RET(fi_inject(tx, NULL, 0, 0), -FI_EOPNOTSUPP);
	FT_RET(fi_trecv(tx, NULL, 0, NULL, 0, 0, 0, NULL), -FI_EOPNOTSUPP);
	FT_RET(fi_tinject(rx, NULL, 0, 0, 0), -FI_EOPNOTSUPP);
	FT_RET(fi_inject_write(ep, NULL, 0, 0, 0, 0), -FI_EOPNOTSUPP);

	FT_OK(fi_setopt(&ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &value, sizeof(value)));
	value = 0;
	FT_OK(fi_getopt(&rx->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &value,
			&(size_t){ sizeof(value) }));
	FT_EQ(value, 99);
	name.len = sizeof(name.bytes);
	FT_OK(fi_getname(&rx->fid, name.bytes, &name.len));
	FT_TRUE(!memcmp(name.bytes, sep->whole.name[0].bytes, name.len));
	FT_RET(fi_setname(&ep->fid, name.bytes, name.len), -FI_EOPBADSTATE);

	FT_RET(fi_close(&ep->fid), -FI_EBUSY);
	FT_RET(fi_close(&cq->fid), -FI_EBUSY);
	FT_OK(fi_close(&tx->fid));
	FT_OK(fi_close(&cq->fid));
	FT_OK(fi_close(&rx->fid));
	ft_scalable_close(sep, false);
}

/* Open MPI closes a freed communicator's contexts and their CQ, and then goes on reading that. */
FT_TEST(scalable, a_closed_cq_is_empty_until_the_endpoint_closes, .on = FT_SELF)
{
	struct ft_scalable *sep = ft_scalable_open(&(struct ft_setup){ .wait = FI_WAIT_FD }, 2, 2);
	struct fi_cq_err_entry entry = { 0 };
	struct fid_cq *cq;
	int fd;

	ft_connect(&sep->whole);
	for (int round = 0; round < 2; round++) {
		struct ft_node *rx = ft_rx_open(sep, 1);

		cq = rx->cq;
		FT_OK(fi_control(&cq->fid, FI_GETWAIT, &fd));
		FT_OK(fi_recv(rx->ep, NULL, 0, NULL, FI_ADDR_UNSPEC, &entry));
		FT_OK(fi_cancel(&rx->ep->fid, &entry));
		ft_context_close(&sep->rx[1]);
		FT_TRUE(fcntl(fd, F_GETFD) < 0);
		FT_RET(fi_cq_read(cq, &entry, 1), -FI_EAGAIN);
		FT_RET(fi_cq_readerr(cq, &entry, 0), -FI_EAGAIN);
	}
	/* The domain would refuse to close if either CQ were left. */
	ft_scalable_close(sep, false);
}

FT_TEST(scalable, each_context_may_bind_the_same_eq, .on = FT_SELF)
{
	struct ft_scalable *sep = ft_scalable_start(NULL, 2);
	struct fid_eq *eq[2];

	for (int i = 0; i < 2; i++) {
		FT_OK(fi_eq_open(sep->whole.fabric, &(struct fi_eq_attr){ 0 }, &eq[i], NULL));
		FT_OK(fi_ep_bind(sep->tx[i]->ep, &eq[0]->fid, 0));
	}
	FT_RET(fi_ep_bind(sep->rx[0]->ep, &eq[1]->fid, 0), -FI_EINVAL);
	FT_OK(fi_close(&eq[1]->fid));
	FT_RET(fi_close(&eq[0]->fid), -FI_EBUSY);
	for (int i = 0; i < 2; i++) {
		ft_context_close(&sep->tx[i]);
		ft_context_close(&sep->rx[i]);
	}
	FT_OK(fi_close(&sep->whole.ep->fid));
	FT_OK(fi_close(&eq[0]->fid));
	FT_OK(fi_close(&sep->whole.av->fid));
	FT_OK(fi_close(&sep->whole.domain->fid));
	FT_OK(fi_close(&sep->whole.fabric->fid));
	fi_freeinfo(sep->whole.info);
}

FT_TEST(scalable, setname_moves_every_context)
{
	const char *service = ft_service();
	struct ft_scalable *sep = ft_scalable_open(NULL, 2, 2);
	struct fi_info *hints = ft_hints(), *info;
	struct xfer *send;

	if (ft_is(1)) {
		FT_OK(fi_getinfo(FT_API, ft_host(1), service, FI_SOURCE, hints, &info));
		FT_OK(fi_setname(&sep->whole.ep->fid, info->src_addr, info->src_addrlen));
		fi_freeinfo(info);
	}
	fi_freeinfo(hints);
	ft_connect(&sep->whole);
	send = SEND(ft_tx_open(sep, 1), .len = SMALL);
	DELIVERED(send, RECV(ft_rx_open(sep, 1), .len = SMALL));
	ft_expect_path(sep->rx[1], "eager");
	ft_scalable_close(sep, false);
}

/* Open MPI and MPICH change their ways when they see contexts offered. */
FT_TEST(scalable, is_offered_only_when_asked_for, .on = FT_SELF)
{
	struct fi_info *hints = ft_hints(), *info;

	FT_OK(fi_getinfo(FT_API, NULL, NULL, 0, NULL, &info));
	FT_EQ(info->caps & (FI_NAMED_RX_CTX | FI_TRIGGER), 0);
	FT_EQ(info->domain_attr->max_ep_tx_ctx, 1);
	FT_EQ(info->domain_attr->max_ep_stx_ctx + info->domain_attr->max_ep_srx_ctx, 0);
	fi_freeinfo(info);
	hints->caps |= FI_NAMED_RX_CTX;
	FT_OK(fi_getinfo(FT_API, NULL, NULL, 0, hints, &info));
	FT_EQ(info->domain_attr->max_ep_rx_ctx, FT_CONTEXTS_MAX);
	FT_EQ(info->ep_attr->rx_ctx_cnt, 1);
	fi_freeinfo(info);
	FT_SYS(setenv("FI_ZRNDV_OFFER_CONTEXTS", "1", true));
	FT_OK(fi_getinfo(FT_API, NULL, NULL, 0, NULL, &info));
	FT_TRUE(info->caps & FI_NAMED_RX_CTX &&
		info->domain_attr->max_ep_tx_ctx == FT_CONTEXTS_MAX);
	fi_freeinfo(info);
	hints->ep_attr->tx_ctx_cnt = 2;
	hints->ep_attr->rx_ctx_cnt = FI_SHARED_CONTEXT;
	FT_RET(fi_getinfo(FT_API, NULL, NULL, 0, hints, &info), -FI_ENODATA);
	fi_freeinfo(hints);
}
