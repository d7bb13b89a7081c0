/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * FI_EP_MSG: how connections begin and end, and what the EQ says of them. The tests of data
 * transfers run on connected endpoints too, under --endpoint msg.
 */
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "harness/connected.h"
#include "harness/hook.h"
#include "harness/rma.h"
#include "harness/usage.h"
#include "harness/xfer.h"

#define MSG(...) (&(struct ft_setup){ .type = FI_EP_MSG, __VA_ARGS__ })

enum { SERVER, CLIENT };

/* Collective: rank 0 listens, and node->name[SERVER] is its name. */
static struct ft_node *start_listening(const struct ft_setup *setup)
{
	struct ft_node *node = ft_open(setup);
	struct ft_name mine = { 0 };

	if (ft_rank == SERVER)
		mine = ft_listen(node);
	ft_allgather(&mine, sizeof(mine), node->name);
	for (int rank = 0; rank < ft_ranks; rank++)
		node->peer[rank] = FI_ADDR_NOTAVAIL;
	return node;
}

static void close_endpoint(struct ft_node *node)
{
	ft_check_transports(node);
	FT_OK(fi_close(&node->ep->fid));
	node->ep = NULL;
}

static void expect_data(const struct ft_cm_event *event, size_t len, uint64_t seed)
{
	FT_EQ(event->len, len);
	ft_verify(event->data, len, seed);
}

static void expect_no_event(struct ft_node *node)
{
	struct ft_cm_event event;

	FT_CHECK(!ft_cm_read(node, &event, 20), "event %u with error %d", event.type, event.err);
}

FT_TEST(connected, private_data)
{
	static const size_t lengths[] = { 0, 1, FT_PRIVATE_MAX };
	struct ft_node *node = start_listening(MSG());

	for (size_t i = 0; i < 2 * FT_COUNT(lengths); i++) {
		size_t len = lengths[i / 2];
		bool rejects = i % 2;
		struct ft_cm_event event;

		ft_case("%zu bytes, %s", len, rejects ? "rejected" : "accepted");
		if (ft_is(CLIENT)) {
			ft_dial(node, &node->name[SERVER], ft_pattern(len, 1), len);
			event = rejects ? ft_cm_failed(node, FI_ECONNREFUSED) :
					  ft_cm_expect(node, FI_CONNECTED);
			expect_data(&event, len, 2);
		} else {
			event = ft_cm_expect(node, FI_CONNREQ);
			expect_data(&event, len, 1);
			if (rejects) {
				FT_OK(fi_reject(node->pep, event.info->handle, ft_pattern(len, 2),
						len));
				FT_RET(fi_reject(node->pep, event.info->handle, NULL, 0),
				       -FI_EINVAL);
				fi_freeinfo(event.info);
			} else {
				ft_accept(node, event.info, ft_pattern(len, 2), len);
				FT_EQ(ft_cm_expect(node, FI_CONNECTED).len, 0);
			}
		}
		if (!rejects)
			USABLE(node);
		ft_barrier();
		if (node->ep)
			close_endpoint(node);
	}
}

FT_TEST(connected, names)
{
	struct ft_setup *setup = MSG(.hints = ft_hints());
	struct ft_name peer = { .len = FT_NAME_MAX }, own, all[2];
	struct ft_node *node;

	setup->hints->addr_format = FI_SOCKADDR_IN;
	node = ft_start(setup);
	own = ft_name_of(node);
	ft_allgather(&own, sizeof(own), all);
	FT_OK(fi_getpeer(node->ep, peer.bytes, &peer.len));
	FT_EQ(peer.len, sizeof(struct sockaddr_in));
	FT_TRUE(!memcmp(peer.bytes, all[!ft_rank].bytes, peer.len));
	FT_TRUE(!memcmp(all[SERVER].bytes, node->name[SERVER].bytes, peer.len));
	peer.len = 1;
	FT_RET(fi_getpeer(node->ep, peer.bytes, &peer.len), -FI_ETOOSMALL);
	USABLE(node);
}

FT_TEST(connected, any_address_means_the_peer)
{
	static const fi_addr_t addrs[] = { 0, 1, 12345, FI_ADDR_UNSPEC };
	struct ft_node *node = ft_start(MSG());

	for (size_t i = 0; i < FT_COUNT(addrs); i++) {
		struct xfer *send = SEND(node, .len = SMALL, .addr = &addrs[i]);

		DELIVERED(send, RECV(node, .len = SMALL, .addr = &addrs[i]));
	}
	ft_expect_path(node, "eager");
}

/* One thread plays both parts, so a call that waited for the other side would hang. */
FT_TEST(connected, neither_side_waits_for_the_other, .ranks = 1)
{
	struct ft_node *server = ft_open(MSG()), *client = ft_open(MSG());
	struct ft_name name = ft_listen(server);
	struct ft_op recv = { 0 };
	char *buf = ft_alloc(SMALL);

	ft_dial(client, &name, NULL, 0);
	FT_POST(fi_recv(client->ep, buf, SMALL, NULL, 0, &recv));
	ft_accept(server, ft_cm_expect(server, FI_CONNREQ).info, NULL, 0);
	ft_cm_expect(server, FI_CONNECTED);
	FT_POST(fi_inject(server->ep, ft_pattern(SMALL, 1), SMALL, 0));
	ft_cm_expect(client, FI_CONNECTED);
	ft_done(&recv);
	ft_verify(buf, SMALL, 1);
	ft_expect_path(client, "eager");
}

FT_TEST(connected, misuse, .ranks = 1)
{
	struct ft_node *server = ft_open(MSG()), *client = ft_open(MSG(.disabled = true));
	struct ft_name name = ft_listen(server), junk = { .bytes = "junk" };
	size_t size = 0, len = sizeof(size);
	struct fid_pep *pep;
	struct fid_ep *ep;

	FT_OK(fi_getopt(&server->pep->fid, FI_OPT_ENDPOINT, FI_OPT_CM_DATA_SIZE, &size, &len));
	FT_EQ(size, FT_PRIVATE_MAX);
	FT_RET(fi_setname(&server->pep->fid, name.bytes, name.len), -FI_EOPBADSTATE);
	FT_RET(fi_reject(server->pep, &server->eq->fid, NULL, 0), -FI_EINVAL);
	FT_RET(fi_reject(server->pep, &server->pep->fid, NULL, 0), -FI_EINVAL);
	FT_RET(fi_control(&server->pep->fid, FI_BACKLOG, &(int){ -1 }), -FI_EINVAL);
	FT_RET(fi_close(&server->eq->fid), -FI_EBUSY);
	FT_OK(fi_passive_ep(server->fabric, server->info, &pep, NULL));
	FT_RET(fi_listen(pep), -FI_ENOEQ);
	FT_OK(fi_close(&pep->fid));
	FT_OK(fi_endpoint(client->domain, client->info, &ep, NULL));
	FT_RET(fi_connect(ep, name.bytes, NULL, 0), -FI_ENOEQ);
	FT_OK(fi_close(&ep->fid));

	ft_open_endpoint(client, client->info);
	ep = client->ep;
	FT_RET(fi_connect(ep, NULL, NULL, 0), -FI_EINVAL);
	FT_RET(fi_connect(ep, junk.bytes, NULL, 0), -FI_EINVAL);
	FT_RET(fi_connect(ep, name.bytes, NULL, 1), -FI_EINVAL);
	FT_RET(fi_connect(ep, name.bytes, ft_alloc(size + 1), size + 1), -FI_EINVAL);
	FT_RET(fi_inject(ep, NULL, 0, 0), -FI_EOPBADSTATE);
	FT_RET(fi_accept(ep, NULL, 0), -FI_EOPBADSTATE);
	FT_RET(fi_shutdown(ep, 0), -FI_ENOTCONN);
	FT_RET(fi_getpeer(ep, junk.bytes, &len), -FI_ENOTCONN);
	FT_OK(fi_connect(ep, name.bytes, NULL, 0));
	FT_RET(fi_connect(ep, name.bytes, NULL, 0), -FI_EOPBADSTATE);
	FT_RET(fi_inject(ep, NULL, 0, 0), -FI_ENOTCONN);
	FT_RET(fi_shutdown(ep, 1), -FI_EBADFLAGS);
	ft_accept(server, ft_cm_expect(server, FI_CONNREQ).info, NULL, 0);
	FT_RET(fi_accept(server->ep, NULL, 0), -FI_EOPBADSTATE);
	ft_cm_expect(client, FI_CONNECTED);
}

FT_TEST(connected, attempts_that_fail, .ranks = 1)
{
	struct ft_node *server, *client, *rdm;
	struct ft_name name, wrong;
	struct ft_op recv = { 0 };
	struct fi_info *request;

	setenv("FI_ZRNDV_CONNECT_TIMEOUT", "200ms", true);
	server = ft_open(MSG());
	client = ft_open(MSG());
	rdm = ft_open(&(struct ft_setup){ .type = FI_EP_RDM, .progress = FI_PROGRESS_AUTO });
	wrong = name = ft_listen(server);

	ft_case("a wrong token");
	wrong.bytes[TOKEN_AT] ^= 1;
	ft_dial(client, &wrong, NULL, 0);
	FT_POST(fi_recv(client->ep, NULL, 0, NULL, 0, &recv));
	expect_no_event(server);
	ft_cm_failed(client, FI_EACCES);
	ft_failed(&recv, FI_ECANCELED);
	FT_RET(fi_connect(client->ep, name.bytes, NULL, 0), -FI_EOPBADSTATE);
	close_endpoint(client);

	ft_case("an endpoint of another type");
	wrong = ft_name_of(rdm);
	ft_dial(client, &wrong, NULL, 0);
	ft_cm_failed(client, FI_ECONNREFUSED);
	close_endpoint(client);

	ft_case("the server closes the endpoint that was to accept");
	ft_dial(client, &name, NULL, 0);
	request = ft_cm_expect(server, FI_CONNREQ).info;
	ft_open_endpoint(server, request);
	fi_freeinfo(request);
	close_endpoint(server);
	ft_cm_failed(client, FI_ECONNREFUSED);
	close_endpoint(client);

	ft_case("the client gives up");
	ft_dial(client, &name, NULL, 0);
	FT_OK(fi_shutdown(client->ep, 0));
	ft_cm_failed(client, FI_ECANCELED);
	close_endpoint(client);

	ft_case("the passive endpoint closes, with its events unread");
	ft_dial(client, &name, NULL, 0);
	FT_UNTIL(fi_trywait(server->fabric, &(struct fid *){ &server->eq->fid }, 1));
	FT_OK(fi_close(&server->pep->fid));
	server->pep = NULL;
	expect_no_event(server);
	ft_cm_failed(client, FI_ECONNREFUSED);
	close_endpoint(client);

	ft_case("nobody listens");
	ft_dial(client, &name, NULL, 0);
	ft_cm_failed(client, FI_ECONNREFUSED);
}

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

FT_TEST(connected, auth_keys, .ranks = 1)
{
	struct ft_node *server, *client;
	struct fi_info *request;
	struct ft_name name;

	setenv("FI_ZRNDV_AUTH_KEY", "one", true);
	server = ft_open(MSG());
	client = ft_open(MSG());
	name = ft_listen(server);
	setenv("FI_ZRNDV_AUTH_KEY", "two", true);
	ft_dial(client, &name, NULL, 0);
	expect_no_event(server);
	ft_cm_failed(client, FI_EACCES);
	close_endpoint(client);

	ft_case("only the accepting endpoint has another key");
	setenv("FI_ZRNDV_AUTH_KEY", "one", true);
	ft_dial(client, &name, NULL, 0);
	request = ft_cm_expect(server, FI_CONNREQ).info;
	setenv("FI_ZRNDV_AUTH_KEY", "two", true);
	ft_open_endpoint(server, request);
	fi_freeinfo(request);
	FT_RET(fi_accept(server->ep, "secret", 6), -FI_EACCES);
	FT_EQ(ft_cm_failed(client, FI_EACCES).len, 0);
}

FT_TEST(connected, a_claimed_request_outlives_its_listener, .ranks = 1)
{
	struct ft_node *server = ft_open(MSG()), *client = ft_open(MSG());
	struct ft_name name = ft_listen(server);
	struct fi_info *request;

	ft_dial(client, &name, NULL, 0);
	request = ft_cm_expect(server, FI_CONNREQ).info;
	ft_open_endpoint(server, request);
	fi_freeinfo(request);
	FT_OK(fi_close(&server->pep->fid));
	server->pep = NULL;
	FT_OK(fi_accept(server->ep, NULL, 0));
	ft_cm_expect(server, FI_CONNECTED);
	ft_cm_expect(client, FI_CONNECTED);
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

FT_TEST(connected, backlog, .ranks = 1)
{
	struct ft_node *server = ft_open(MSG()), *client[2] = { ft_open(MSG()), ft_open(MSG()) };
	struct ft_name name = ft_listen(server);

	FT_OK(fi_control(&server->pep->fid, FI_BACKLOG, &(int){ 1 }));
	for (int i = 0; i < 2; i++)
		ft_dial(client[i], &name, NULL, 0);
	for (int i = 0; i < 2; i++) {
		struct fi_info *request = ft_cm_expect(server, FI_CONNREQ).info;

		expect_no_event(server);
		FT_OK(fi_reject(server->pep, request->handle, NULL, 0));
		fi_freeinfo(request);
		ft_cm_failed(client[i], FI_ECONNREFUSED);
	}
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

/* The server sends on the second of two connections, and then closes the first. */
FT_TEST(connected, an_end_overtakes_no_message_in_a_shared_cq)
{
	struct ft_node *node = start_listening(MSG(.wait = FI_WAIT_FD));
	struct ft_op ops[2] = { 0 };
	struct fid_ep *ep[2];

	for (int i = 0; i < 2; i++) {
		if (ft_is(CLIENT))
			ft_dial(node, &node->name[SERVER], NULL, 0);
		else
			ft_accept(node, ft_cm_expect(node, FI_CONNREQ).info, NULL, 0);
		ft_cm_expect(node, FI_CONNECTED);
		USABLE(node);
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

/* The server only ever sleeps on the EQ's descriptor. */
FT_TEST(connected, the_eq_drives_progress)
{
	struct ft_node *node = (ft_rma_by_frames(), ft_start(MSG()));
	char *window = xfer_window(node, LARGE);
	struct pollfd waiting = { .events = POLLIN };

	if (ft_is(CLIENT)) {
		ft_sleep(0.05);
		DONE(WRITE(node, .from = CLIENT, .to = SERVER, .len = LARGE, .key = KEY,
			   .seed = 5));
		FT_OK(fi_shutdown(node->ep, 0));
	} else {
		FT_OK(fi_control(&node->eq->fid, FI_GETWAIT, &waiting.fd));
		while (!fi_trywait(node->fabric, &(struct fid *){ &node->eq->fid }, 1))
			FT_SYS(poll(&waiting, 1, -1));
		ft_verify(window, LARGE, 5);
	}
	ft_cm_expect(node, FI_SHUTDOWN);
	ft_expect_path(node, NULL);
}

static void *await_shutdown(void *node)
{
	ft_cm_expect(node, FI_SHUTDOWN);
	return NULL;
}

/* As many servers have it, and under FI_THREAD_DOMAIN. */
FT_TEST(thread, waits_on_the_eq_beside_the_data_calls)
{
	struct ft_node *node = ft_start(MSG());
	pthread_t waiter;

	FT_OK(pthread_create(&waiter, NULL, await_shutdown, node));
	for (size_t i = 0; i < ft_scale(20, 5); i++) {
		USABLE(node);
		ft_sleep(0.006 * (double)(i % 5));
	}
	ft_barrier();
	if (ft_is(CLIENT))
		FT_OK(fi_shutdown(node->ep, 0));
	FT_OK(pthread_join(waiter, NULL));
}

/* The client makes no call between fi_connect and the barrier, and the server listens late. */
FT_TEST(connected, automatic_control_progress)
{
	const char *service = ft_service();
	struct ft_setup *setup = MSG(.hints = ft_hints(), .host = ft_host(ft_rank),
				     .service = ft_is(SERVER) ? service : NULL);
	struct fi_info *hints = ft_hints(), *server;
	struct ft_node *node;

	setup->hints->domain_attr->control_progress = FI_PROGRESS_AUTO;
	node = ft_open(setup);
	node->peer[0] = node->peer[1] = FI_ADDR_NOTAVAIL;
	hints->ep_attr->type = FI_EP_MSG;
	FT_OK(fi_getinfo(FT_API, ft_host(SERVER), service, 0, hints, &server));
	if (ft_is(CLIENT)) {
		ft_open_endpoint(node, node->info);
		FT_OK(fi_connect(node->ep, server->dest_addr, NULL, 0));
	}
	fi_freeinfo(server);
	fi_freeinfo(hints);
	ft_barrier_idle();
	if (ft_is(SERVER)) {
		ft_listen(node);
		ft_accept(node, ft_cm_expect(node, FI_CONNREQ).info, NULL, 0);
	}
	ft_barrier_idle();
	ft_cm_expect(node, FI_CONNECTED);
	USABLE(node);
}

FT_TEST(connected, leaves_nothing_behind)
{
	struct ft_node *node = start_listening(MSG());
	struct ft_usage first = { 0 };

	for (int round = 0; round < 4; round++) {
		if (ft_is(CLIENT))
			ft_dial(node, &node->name[SERVER], NULL, 0);
		else
			ft_accept(node, ft_cm_expect(node, FI_CONNREQ).info, NULL, 0);
		ft_cm_expect(node, FI_CONNECTED);
		USABLE(node);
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
