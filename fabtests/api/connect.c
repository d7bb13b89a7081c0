/* SPDX-License-Identifier: BSD-2-Clause */
/* How a connection starts: on first use, from either side or both, early, or never. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "harness/hook.h"
#include "harness/usage.h"
#include "harness/xfer.h"

static void expect_text(const struct ft_op *op, const char *text)
{
	if (!strstr(op->error, text))
		ft_fail("\"%s\" is not in \"%s\"", text, op->error);
}

FT_TEST(connect, on_first_use)
{
	struct ft_node *node = ft_start_with_empty_av(NULL);
	size_t before = ft_descriptors(NULL);

	for (int rank = 0; rank < ft_ranks; rank++)
		node->peer[rank] = ft_insert(node, &node->name[rank]);
	ft_drive_for(0.01);
	FT_EQ(ft_descriptors(NULL), before);
	ft_barrier();
	USABLE(node);
	FT_TRUE(ft_descriptors(NULL) > before);
}

/* The peer makes no call until every kind of operation has been posted. */
FT_TEST(connect, never_blocks_the_caller)
{
	struct ft_node *node = ft_start(NULL);
	struct xfer *send[3], *read[3];

	ft_fill(xfer_window(node, LARGE), LARGE, 1);
	ft_barrier_idle();
	for (int i = 0; i < 3; i++) {
		send[i] = SEND(node, .len = xfer_classes[i]);
		read[i] = READ(node, .len = xfer_classes[i], .key = KEY);
	}
	ft_barrier_idle();
	for (int i = 0; i < 3; i++) {
		DELIVERED(send[i], RECV(node, .len = LARGE));
		READ_AS(read[i], 1);
	}
	ft_expect_rendezvous(node);
}

/* Each round has another order of the two sides' first calls and first polls. */
FT_TEST(connect, simultaneous)
{
	enum { EACH = 12 };
	uint64_t random = ft_opt.seed;

	for (size_t round = 0; round < ft_scale(40, 8); round++) {
		struct ft_node *node = ft_start(NULL);
		struct xfer *send[2 * EACH];
		int posted[2] = { 0 };

		ft_case("round %zu", round);
		ft_barrier_idle();
		for (int i = 0; i < 2 * EACH; i++) {
			int from = (int)ft_below(&random, 2), poller = (int)ft_below(&random, 6);

			from = posted[from] == EACH ? !from : from;
			send[i] = SEND(node, .from = from,
				       .len = xfer_classes[++posted[from] == 5 ? 2 : i % 2]);
			if (ft_is(poller))
				ft_poll(node);
			if (round % 2)
				ft_barrier_idle();
		}
		for (int i = 0; i < 2 * EACH; i++)
			RECEIVED(RECV(node, .from = send[i]->from, .len = send[i]->len), send[i]);
		for (int i = 0; i < 2 * EACH; i++)
			DONE(send[i]);
		ft_barrier();
		FT_EQ(ft_event(node, "peer_lost"), 0);
		ft_expect_rendezvous(node);
		ft_barrier();
		ft_close(node);
	}
}

static void client_first(struct ft_setup setup)
{
	const char *service = ft_service();
	struct ft_node *node = ft_is(0) ? ft_open(&setup) : NULL;
	struct xfer *send[3];

	if (node)
		node->peer[1] = ft_insert_service(node, ft_host(1), service);
	for (int i = 0; i < 3; i++)
		send[i] = SEND(node, .len = xfer_classes[i]);
	if (node) {
		ft_progress_for(0.02);
		FT_TRUE(!send[0]->op.done);
	}
	ft_barrier();
	if (!node) {
		ft_sleep(0.03);
		setup.host = ft_host(1);
		setup.service = service;
		node = ft_open(&setup);
		node->peer[0] = FI_ADDR_NOTAVAIL;
	}
	for (int i = 0; i < 3; i++)
		DELIVERED(send[i], RECV(node, .len = LARGE));
	ft_expect_rendezvous(node);
}

FT_TEST(connect, client_before_server)
{
	client_first((struct ft_setup){ 0 });
}

FT_TEST(connect, sleeping_client_before_server)
{
	client_first((struct ft_setup){ .wait = FI_WAIT_FD, .waiting = FT_IN_SREAD });
}

/* All that was queued fails and names the address. Once the server is there, the address works. */
static void deadline(struct ft_setup setup)
{
	const char *service = ft_service();
	struct ft_node *node = NULL;
	struct xfer *send;
	struct ft_op seen;

	setenv("FI_ZRNDV_CONNECT_TIMEOUT", "100ms", true);
	if (ft_is(0)) {
		double start = ft_now();

		node = ft_open(&setup);
		node->peer[1] = ft_insert_service(node, ft_host(1), service);
		struct xfer *queued[] = { SEND(node, .len = SMALL, .seed = 1),
					  TSEND(node, .len = LARGE, .seed = 1),
					  WRITE(node, .len = MEDIUM, .seed = 1),
					  READ(node, .len = LARGE, .seed = 1) };

		FT_POST(fi_inject(node->ep, NULL, 0, node->peer[1]));
		for (size_t i = 0; i < FT_COUNT(queued); i++) {
			ft_failed(&queued[i]->op, FI_ETIMEDOUT);
			FT_AT(expect_text(&queued[i]->op, ft_host(1)));
			FT_AT(expect_text(&queued[i]->op, service));
		}
		ft_next(node, &seen);
		FT_EQ(seen.entry.err, FI_ETIMEDOUT);
		FT_CHECK(ft_now() - start >= 0.1, "it gave up early");
	}
	ft_barrier();
	if (!node) {
		node = ft_open(&(struct ft_setup){ .host = ft_host(1), .service = service });
		node->peer[0] = FI_ADDR_NOTAVAIL;
	}
	ft_barrier();
	send = SEND(node, .len = MEDIUM, .seed = 2);
	DELIVERED(send, RECV(node, .len = MEDIUM));
	ft_expect_path(node, "eager");
}

FT_TEST(connect, deadline)
{
	deadline((struct ft_setup){ 0 });
}

FT_TEST(connect, deadline_wakes_a_sleeper)
{
	deadline((struct ft_setup){ .wait = FI_WAIT_FD, .waiting = FT_IN_POLL });
}

FT_TEST(connect, absent_peer_holds_up_no_other)
{
	struct ft_node *node = ft_start(NULL);
	fi_addr_t absent = ft_insert_service(node, ft_host(1), ft_service());
	struct xfer *stuck = SEND(node, .len = SMALL, .addr = &absent, .flags = FI_FENCE);

	USABLE(node);
	PENDING(stuck);
}

/* The deadline is for finding a listener. A peer that listens may compute for any time. */
FT_TEST(connect, busy_peer_is_not_timed_out)
{
	struct ft_node *node;
	struct xfer *send;

	setenv("FI_ZRNDV_CONNECT_TIMEOUT", "50ms", true);
	node = ft_start(NULL);
	ft_barrier_idle();
	send = SEND(node, .len = LARGE);
	if (ft_is(0))
		ft_progress_for(0.3);
	ft_barrier_idle();
	DELIVERED(send, RECV(node, .len = LARGE));
	ft_expect_rendezvous(node);
}

FT_TEST(connect, no_transport_in_common, .on = FT_TCP)
{
	struct ft_node *node;
	struct xfer *send;

	if (ft_is(1))
		setenv("FI_ZRNDV_TRANSPORTS", "self,shm", true);
	node = ft_start(NULL);
	send = SEND(node, .len = LARGE);
	if (send->mine) {
		ft_failed(&send->op, FI_ECONNREFUSED);
		FT_AT(expect_text(&send->op, "FI_ZRNDV_TRANSPORTS"));
	}
}

/* Rank 2 has no shared memory. One wildcard receive of rank 0's takes from either peer. */
FT_TEST(connect, two_transports_in_one_endpoint, .ranks = 3, .on = FT_SHM)
{
	struct ft_node *node;

	setenv("FI_ZRNDV_TRANSPORTS", ft_is(2) ? "tcp" : "shm,tcp", true);
	node = ft_start(&(struct ft_setup){ .any_path = true });
	EACH_CLASS(len) {
		struct xfer *recv[4];

		for (int i = 0; i < 4; i++)
			recv[i] = TRECV(node, .from = 1, .len = len, .ignore = UINT64_MAX);
		for (int i = 0; i < 4; i++) {
			DELIVERED(TSEND(node, .from = 1 + i % 2, .len = len, .tag = i), recv[i]);
			ft_barrier();
		}
	}
	FT_EQ(ft_path_bytes(node, "shm", NULL), ft_is(2) ? 0 : 2 * (SMALL + MEDIUM + LARGE));
	FT_EQ(ft_path_bytes(node, "tcp", NULL), ft_is(1) ? 0 : 2 * (SMALL + MEDIUM + LARGE));
}

static int no_socket(void)
{
	errno = EMFILE;
	return -1;
}

/* A hard limit could not be raised again afterwards, so a hook stands in for it. */
FT_TEST(connect, out_of_descriptors)
{
	struct ft_node *node = ft_start(NULL);
	struct xfer *send;

	FT_TRUE(ft_hook("socket", no_socket));
	send = SEND(node, .len = SMALL);
	if (send->mine) {
		ft_failed(&send->op, FI_EMFILE);
		FT_AT(expect_text(&send->op, "RLIMIT_NOFILE"));
	}
	ft_hook("socket", socket);
	ft_barrier();
	USABLE(node);
}

/* MPI libraries show none of our errors, so stderr has the cause: once, however many peers. */
FT_TEST(connect, absent_peers_are_explained_once, .ranks = 1, .on = FT_SHM | FT_TCP)
{
	struct xfer *send[5];
	struct ft_node *node;
	char from[64];

	setenv("FI_ZRNDV_CONNECT_TIMEOUT", "50ms", true);
	node = ft_start(NULL);
	for (size_t i = 0; i < FT_COUNT(send); i++) {
		node->peer[1] = ft_insert_service(node, ft_host(0), ft_service());
		send[i] = SEND(node, .len = SMALL);
	}
	for (size_t i = 0; i < FT_COUNT(send); i++)
		FAILED(send[i], FI_ETIMEDOUT);
	snprintf(from, sizeof(from), " from %s:%u: ", ft_host(0), ft_port(&node->name[0]));
	FT_EQ(ft_output_count("zrndv: cannot reach "), 1);
	FT_EQ(ft_output_count(from), 1);
	FT_EQ(ft_output_count("Check that the peer is running"), 1);
}
