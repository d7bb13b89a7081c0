/* SPDX-License-Identifier: BSD-2-Clause */
/* FI_EP_MSG under faults: killed peers, and sockets that send a passive endpoint or a client junk.
 */
#include <arpa/inet.h>
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "fault/traffic.h"
#include "harness/connected.h"
#include "harness/usage.h"

#define MSG (&(struct ft_setup){ .type = FI_EP_MSG })

/* An introduction, as zrndv_wire(7) lays it out. */
struct introduction {
	char magic[4];
	uint16_t version;
	uint8_t kind, reason;
	uint16_t data_len, key_len;
	uint8_t transports, reserved[3];
	uint8_t token[16], key[256], data[256];
	uint8_t from_magic, from_version;
	in_port_t from_port;
	uint8_t from_ip[20], from_token[16], from_rest[16];
};

enum { REQUEST = 1, ACCEPT = 2, REJECT = 4, REJECT_VERSION = 1 };

static void close_endpoint(struct ft_node *node)
{
	FT_OK(fi_close(&node->ep->fid));
	node->ep = NULL;
}

static void victim(unsigned int life)
{
	struct ft_node *node = fault_prepare(MSG);

	ft_dial(node, &fault_board->name[0], NULL, 0);
	ft_cm_expect(node, FI_CONNECTED);
	for (uint64_t number = 0;; number++)
		fault_exchange(node, 0, number);
}

/* Every operation ends, the EQ says so once, and the listener serves the next client. */
FT_TEST(connected, peer_killed_at_any_moment)
{
	unsigned int lives = ft_opt.transport & (FT_RC | FT_UD) ? 2 : ft_scale(20, 6);
	uint64_t random = ft_opt.seed;
	struct ft_node *node = NULL;

	if (ft_is(0)) {
		node = fault_prepare(MSG);
		fault_board->name[0] = ft_listen(node);
	}
	ft_barrier_idle();
	for (unsigned int life = 0; life < lives && !node; life++) {
		pid_t child = fault_spawn(victim, life);

		fault_await_idle(2 * life + 1);
		ft_sleep((double)ft_below(&random, 5000) / 1e6);
		fault_kill(child);
		fault_await_idle(2 * life + 2);
	}
	for (unsigned int life = 0; life < lives && node; life++) {
		struct fault_round round = { .node = node };
		struct ft_cm_event event;

		ft_accept(node, ft_cm_expect(node, FI_CONNREQ).info, NULL, 0);
		ft_cm_expect(node, FI_CONNECTED);
		fault_exchange(node, 0, 0);
		fault_expect_paths(node);
		fault_step(2 * life + 1);
		do {
			round.number++;
			fault_round_post(&round);
		} while (!fault_round_finish(&round));
		ft_cm_expect(node, FI_SHUTDOWN);
		FT_EQ(ft_event(node, "peer_lost"), 1);
		FT_RET(fi_inject(node->ep, NULL, 0, 0), -FI_ENOTCONN);
		FT_TRUE(!ft_cm_read(node, &event, 0));
		close_endpoint(node);
		fault_step(2 * life + 2);
	}
}

/* The survivor sleeps on its EQ and has posted nothing. */
static void kill_when_idle(int victim_rank)
{
	struct ft_node *node = ft_start(MSG);

	fault_connect(node, 0);
	ft_barrier();
	if (ft_is(victim_rank)) {
		ft_sleep(0.05);
		ft_kill(victim_rank);
	}
	ft_cm_expect(node, FI_SHUTDOWN);
}

FT_TEST(connected, idle_client_killed)
{
	kill_when_idle(1);
}

FT_TEST(connected, idle_server_killed)
{
	kill_when_idle(0);
}

static void kill_before_the_answer(int victim_rank)
{
	struct ft_node *node = ft_open(MSG);
	struct fi_info *request = NULL;
	struct ft_cm_event event;

	if (ft_is(0))
		fault_board->name[0] = ft_listen(node);
	ft_barrier_idle();
	if (ft_is(0))
		request = ft_cm_expect(node, FI_CONNREQ).info;
	else
		ft_dial(node, &fault_board->name[0], NULL, 0);
	ft_barrier_idle();
	if (ft_is(victim_rank))
		ft_kill(victim_rank);
	ft_await_gone(victim_rank);
	if (!request) {
		ft_cm_failed(node, FI_ECONNREFUSED);
		return;
	}
	/* The accept may not learn of it at once. */
	ft_accept(node, request, NULL, 0);
	FT_TRUE(ft_cm_read(node, &event, -1));
	if (event.type == FI_CONNECTED)
		ft_cm_expect(node, FI_SHUTDOWN);
	else
		FT_EQ(event.err, FI_ECONNRESET);
}

FT_TEST(connected, client_killed_before_the_answer)
{
	kill_before_the_answer(1);
}

FT_TEST(connected, server_killed_before_the_answer)
{
	kill_before_the_answer(0);
}

static struct sockaddr_in own_address(in_port_t port)
{
	struct sockaddr_in addr = { .sin_family = AF_INET, .sin_port = htons(port) };

	inet_pton(AF_INET, ft_host(0), &addr.sin_addr);
	return addr;
}

static int connect_raw(const struct ft_name *server)
{
	struct sockaddr_in addr = own_address(ft_port(server));
	int fd = socket(AF_INET, SOCK_STREAM, 0);

	FT_SYS(connect(fd, (struct sockaddr *)&addr, sizeof(addr)));
	return fd;
}

static struct ft_node *open_with_sockaddrs(void)
{
	struct ft_setup setup = { .type = FI_EP_MSG, .hints = ft_hints() };

	setup.hints->addr_format = FI_SOCKADDR_IN;
	return ft_open(&setup);
}

/* Has the client dial a plain socket, and returns that with the request that came on it. */
static int intercept(struct ft_node *client, struct introduction *request)
{
	struct ft_name name = { .len = sizeof(struct sockaddr_in) };
	struct sockaddr_in addr = own_address(0);
	int listener = socket(AF_INET, SOCK_STREAM, 0), fd;

	FT_SYS(bind(listener, (struct sockaddr *)&addr, sizeof(addr)));
	FT_SYS(listen(listener, 1));
	FT_SYS(getsockname(listener, (void *)name.bytes, &(socklen_t){ sizeof(addr) }));
	ft_dial(client, &name, NULL, 0);
	FT_SYS(fd = accept(listener, NULL, NULL));
	while (recv(fd, request, sizeof(*request), MSG_PEEK | MSG_DONTWAIT) <
	       (ssize_t)sizeof(*request))
		fi_trywait(client->fabric, &(struct fid *){ &client->eq->fid }, 1);
	FT_RET(recv(fd, request, sizeof(*request), 0), sizeof(*request));
	close(listener);
	return fd;
}

enum { FLAWS = 9 };

/* Gives a sound message one flaw. Returns how much of it to send. */
static size_t spoil(struct introduction *msg, int flaw)
{
	ft_case("flaw %d", flaw);
	msg->magic[3] ^= flaw == 0;
	msg->version += flaw == 1;
	msg->kind = flaw == 2 ? 99 : msg->kind;
	msg->data_len = flaw == 3 ? sizeof(msg->data) + 1 : msg->data_len;
	msg->key_len = flaw == 4 ? UINT16_MAX : msg->key_len;
	msg->reserved[2] = flaw == 5;
	msg->from_magic ^= flaw == 6;
	if (flaw == 7)
		memset(msg->from_token, 0, sizeof(msg->from_token));
	return sizeof(*msg) - (flaw == 8);
}

FT_TEST(connected, malformed_requests, .ranks = 1)
{
	struct ft_node *server = open_with_sockaddrs(), *client = open_with_sockaddrs();
	struct ft_name name = ft_listen(server);
	struct introduction sound, msg;
	struct ft_cm_event event;
	int fd;

	close(intercept(client, &sound));
	for (int flaw = 0; flaw < FLAWS; flaw++) {
		ssize_t got;

		msg = sound;
		fd = connect_raw(&name);
		FT_SYS(write(fd, &msg, spoil(&msg, flaw)));
		shutdown(fd, SHUT_WR);
		while ((got = recv(fd, &msg, sizeof(msg), MSG_DONTWAIT)) < 0 && errno == EAGAIN)
			FT_TRUE(!ft_cm_read(server, &event, 1));
		FT_TRUE(flaw == 1 ? msg.kind == REJECT && msg.reason == REJECT_VERSION : got <= 0);
		close(fd);
	}
	ft_case("a sound one, in two parts");
	fd = connect_raw(&name);
	FT_SYS(write(fd, &sound, 3));
	FT_TRUE(!ft_cm_read(server, &event, 10));
	FT_SYS(write(fd, (char *)&sound + 3, sizeof(sound) - 3));
	fi_freeinfo(ft_cm_expect(server, FI_CONNREQ).info);
}

FT_TEST(connected, malformed_replies, .ranks = 1)
{
	struct ft_node *client;

	setenv("FI_ZRNDV_CONNECT_TIMEOUT", "200ms", true);
	client = open_with_sockaddrs();
	/* The last reply is sound, but no handshake follows it. */
	for (int flaw = 0; flaw <= FLAWS; flaw++) {
		struct introduction msg;
		struct ft_cm_event event;
		int fd = intercept(client, &msg);

		msg.kind = ACCEPT;
		msg.from_port++;
		FT_SYS(write(fd, &msg, spoil(&msg, flaw)));
		close(fd);
		FT_TRUE(ft_cm_read(client, &event, -1));
		FT_EQ(event.err, flaw == FLAWS ? FI_ETIMEDOUT :
				 flaw == 2     ? EPROTO :
						 FI_ECONNREFUSED);
		close_endpoint(client);
	}
}

struct relay {
	int fd[2];
	atomic_size_t bytes;
};

static void *run_relay(void *arg)
{
	struct relay *relay = arg;
	struct pollfd ends[2] = { { relay->fd[0], POLLIN, 0 }, { relay->fd[1], POLLIN, 0 } };
	char bytes[4096];

	while (poll(ends, 2, -1) > 0) {
		int from = !ends[0].revents;
		ssize_t got = read(ends[from].fd, bytes, sizeof(bytes));

		if (got <= 0 || send(ends[!from].fd, bytes, (size_t)got, MSG_NOSIGNAL) != got)
			break;
		relay->bytes += (size_t)got;
	}
	close(relay->fd[0]);
	close(relay->fd[1]);
	return NULL;
}

/* As with a container's mapped port, the client knows only an address that leads to the listener.
 */
FT_TEST(connected, stays_on_the_listeners_port, .ranks = 1, .on = FT_TCP)
{
	struct ft_node *server = open_with_sockaddrs(), *client = open_with_sockaddrs();
	struct ft_name name = ft_listen(server);
	char *buf = ft_alloc(FAULT_LARGE);
	struct ft_op send = { 0 }, recv = { 0 };
	struct introduction request;
	struct relay relay = { .fd = { intercept(client, &request), connect_raw(&name) } };
	pthread_t thread;

	FT_SYS(write(relay.fd[1], &request, sizeof(request)));
	FT_OK(pthread_create(&thread, NULL, run_relay, &relay));
	ft_accept(server, ft_cm_expect(server, FI_CONNREQ).info, NULL, 0);
	ft_cm_expect(server, FI_CONNECTED);
	ft_cm_expect(client, FI_CONNECTED);
	FT_POST(fi_recv(server->ep, buf, FAULT_LARGE, NULL, 0, &recv));
	FT_POST(fi_send(client->ep, ft_pattern(FAULT_LARGE, 1), FAULT_LARGE, NULL, 0, &send));
	ft_done(&send);
	ft_done(&recv);
	ft_verify(buf, FAULT_LARGE, 1);
	FT_OK(fi_shutdown(client->ep, 0));
	ft_cm_expect(server, FI_SHUTDOWN);
	FT_OK(pthread_join(thread, NULL));
	FT_TRUE(relay.bytes > FAULT_LARGE);
}

/* They take a bounded number of descriptors, and hold up a real client for a second at most. */
FT_TEST(connected, a_crowd_of_silent_sockets, .ranks = 1, .on = FT_TCP)
{
	enum { CROWD = 300, HELD_MAX = 256 };
	struct ft_node *server = ft_open(MSG), *client = ft_open(MSG);
	struct ft_name name = ft_listen(server);
	size_t before = ft_usage().descriptors;
	struct ft_cm_event event;

	for (int i = 0; i < CROWD; i++) {
		connect_raw(&name);
		FT_TRUE(!ft_cm_read(server, &event, 0));
	}
	FT_TRUE(ft_usage().descriptors - before <= CROWD + HELD_MAX);
	ft_dial(client, &name, NULL, 0);
	ft_accept(server, ft_cm_expect(server, FI_CONNREQ).info, NULL, 0);
	ft_cm_expect(client, FI_CONNECTED);
}

/* Many connections on one EQ and one CQ, all requested before the first is answered. */
FT_TEST(connected, many_clients, .on = FT_SHM | FT_TCP)
{
	enum { CLIENTS = 40 };
	struct ft_node *node = ft_open(MSG);
	struct ft_op *ops = ft_zeroed(CLIENTS * sizeof(*ops));
	uint64_t *words = ft_alloc(CLIENTS * sizeof(*words));
	struct fid_ep *ep[CLIENTS] = { 0 };
	struct ft_cm_event event;

	if (ft_is(0))
		fault_board->name[0] = ft_listen(node);
	ft_barrier_idle();
	for (uint8_t i = 0; i < CLIENTS && ft_is(1); i++) {
		ft_dial(node, &fault_board->name[0], &i, 1);
		ep[i] = node->ep;
	}
	for (int connected = 0; connected < CLIENTS; connected += event.type == FI_CONNECTED) {
		FT_TRUE(ft_cm_read(node, &event, -1) && !event.err);
		if (event.type == FI_CONNREQ) {
			ft_accept(node, event.info, NULL, 0);
			ep[(int)event.data[0]] = node->ep;
		}
	}
	for (uint64_t i = 0; i < CLIENTS; i++) {
		FT_POST(fi_recv(ep[i], &words[i], sizeof(i), NULL, 0, &ops[i]));
		FT_POST(fi_inject(ep[i], &i, sizeof(i), 0));
	}
	for (uint64_t i = 0; i < CLIENTS; i++) {
		ft_done(&ops[i]);
		FT_EQ(words[i], i);
	}
	ft_expect_path(node, "eager");
	ft_barrier();
	for (int i = 0; i < CLIENTS; i++)
		FT_OK(fi_close(&ep[i]->fid));
	node->ep = NULL;
}
