/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * FI_EP_MSG: how connections begin, or fail to, and what the EQ says of that. The tests of data
 * transfers run on connected endpoints too, under --endpoint msg.
 */
#include <stdlib.h>
#include <sys/socket.h>

#include "api/connected_common.h"
#include "harness/hook.h"

static void expect_data(const struct ft_cm_event *event, size_t len, uint64_t seed)
{
	FT_EQ(event->len, len);
	ft_verify(event->data, len, seed);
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
				FT_RET(fi_endpoint(node->domain, event.info, &node->ep, NULL),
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

FT_TEST(connected, a_failed_fi_endpoint_claims_no_request, .ranks = 1)
{
	struct ft_node *server = ft_open(MSG()), *client = ft_open(MSG());
	struct ft_name name = ft_listen(server);
	struct fi_info *request;
	struct fid_ep *ep;

	ft_dial(client, &name, NULL, 0);
	request = ft_cm_expect(server, FI_CONNREQ).info;
	request->tx_attr->iov_limit = SIZE_MAX;
	FT_RET(fi_endpoint(server->domain, request, &ep, NULL), -FI_EINVAL);
	fi_freeinfo(request);
	FT_OK(fi_close(&server->pep->fid));
	server->pep = NULL;
	ft_cm_failed(client, FI_ECONNREFUSED);
}

/* After its first use, the entry names the EQ's own buffer and the size of the last error's data.
 */
FT_TEST(connected, an_error_entry_may_be_used_again, .ranks = 1)
{
	static const size_t lengths[] = { 8, FT_PRIVATE_MAX, 1, 0, 100 };
	struct ft_node *server = ft_open(MSG()), *client = ft_open(MSG());
	struct ft_name name = ft_listen(server);
	struct fi_eq_err_entry error = { 0 };
	uint32_t type;

	for (size_t i = 0; i < FT_COUNT(lengths); i++) {
		size_t len = lengths[i];
		struct fi_info *request;

		ft_case("%zu bytes", len);
		ft_dial(client, &name, NULL, 0);
		request = ft_cm_expect(server, FI_CONNREQ).info;
		FT_OK(fi_reject(server->pep, request->handle, ft_pattern(len, i + 1), len));
		fi_freeinfo(request);
		FT_RET(fi_eq_sread(client->eq, &type, NULL, 0, -1, 0), -FI_EAVAIL);
		FT_RET(fi_eq_readerr(client->eq, &error, FI_PEEK), sizeof(error));
		/* Closing the endpoint drops an error that has only been peeked at. */
		if (i % 2)
			FT_RET(fi_eq_readerr(client->eq, &error, 0), sizeof(error));
		close_endpoint(client);
		FT_EQ(error.err_data_size, len);
		ft_verify(error.err_data, len, i + 1);
	}
}

/* The socket is still connecting, as between hosts. By the next try the listener has dropped it. */
static ssize_t send_nothing_and_lose_the_socket(int fd, const void *buf, size_t len, int flags)
{
	ft_hook("send", send);
	shutdown(fd, SHUT_WR);
	errno = EAGAIN;
	return -1;
}

/* The first send to a socket that its peer has closed succeeds. */
static ssize_t send_in_vain(int fd, const void *buf, size_t len, int flags)
{
	ft_hook("send", send);
	return (ssize_t)len;
}

FT_TEST(connected, a_client_may_be_slow_to_read_its_eq, .ranks = 1, .on = FT_TCP)
{
	struct ft_node *server = ft_open(MSG()), *client[2];
	struct ft_name name = ft_listen(server);
	struct ft_cm_event event;

	for (int i = 0; i < 2; i++) {
		struct fi_info *hints = ft_hints();

		hints->domain_attr->control_progress = FI_PROGRESS_MANUAL;
		client[i] = ft_open(MSG(.hints = hints));
		FT_TRUE(ft_hook("send", send_nothing_and_lose_the_socket));
		ft_dial(client[i], &name, NULL, 0);
	}
	ft_sleep(0.5);
	for (int i = 0; i < 2; i++) {
		ft_case("the late send %s", i ? "succeeds" : "fails");
		if (i)
			ft_hook("send", send_in_vain);
		do
			expect_no_event(client[i]);
		while (!ft_cm_read(server, &event, 0));
		FT_EQ(event.type, FI_CONNREQ);
		ft_accept(server, event.info, NULL, 0);
		ft_cm_expect(client[i], FI_CONNECTED);
		close_endpoint(client[i]);
		close_endpoint(server);
	}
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
