/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Something that is no zrndv endpoint connects to one of the test's own. The endpoint
 * must hang up on it, and go on serving its real peer. zrndv_wire(7) has the layouts.
 */
#include <arpa/inet.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/un.h>
#include <unistd.h>

#include "harness/usage.h"
#include "harness/xfer.h"

enum { VERSION = 3, HELLO = 1, WELCOME = 2, REFUSED = 4, NAME_SIZE = 40 };

struct greeting {
	char magic[4];
	uint16_t version;
	uint8_t kind, refusal;
	uint64_t id;
	char from[NAME_SIZE], to[NAME_SIZE];
	uint8_t wildcard, transports;
	uint16_t key_len;
	uint32_t frame_max;
	char card_and_key[288];
	uint64_t features, series, number;
	char claim_and_rest[56];
};

struct prefix {
	uint32_t len;
	uint16_t header_len;
	uint8_t kind, flags;
};

/* To this rank's own listener: the local one on shared memory, and otherwise TCP's. */
static int dial(const struct ft_node *node)
{
	in_port_t port = ft_port(&node->name[ft_rank]);
	struct sockaddr_in in = { AF_INET, htons(port), { inet_addr(ft_host(ft_rank)) }, { 0 } };
	struct sockaddr_un un = { .sun_family = AF_UNIX };
	int len = snprintf(un.sun_path + 1, sizeof(un.sun_path) - 1, "zrndv/%s:%u",
			   ft_host(ft_rank), port);
	bool local = ft_opt.transport == FT_SHM;
	int fd = local ? socket(AF_UNIX, SOCK_SEQPACKET, 0) : socket(AF_INET, SOCK_STREAM, 0);

	FT_SYS(local ? connect(fd, (void *)&un, offsetof(struct sockaddr_un, sun_path) + 1 + len) :
		       connect(fd, (void *)&in, sizeof(in)));
	return fd;
}

/* One that would be admitted over TCP, from the name of a port that the test holds. */
static struct greeting sound_hello(const struct ft_node *node, const char *service)
{
	struct greeting hello = {
		"zrnd", VERSION, HELLO, .id = 7, .transports = UINT8_MAX, .frame_max = FT_MIB
	};
	in_port_t port = htons(strtol(service, NULL, 10));

	memcpy(hello.to, node->name[ft_rank].bytes, NAME_SIZE);
	memcpy(hello.from, node->name[0].bytes, TOKEN_AT);
	memcpy(hello.from + offsetof(struct sockaddr_in, sin_port), &port, sizeof(port));
	return hello;
}

static void say(int fd, const void *bytes, size_t len)
{
	FT_RET(send(fd, bytes, len, MSG_NOSIGNAL), len);
}

static bool hung_up(int fd)
{
	return poll(&(struct pollfd){ fd, POLLRDHUP, 0 }, 1, 0) > 0;
}

/* Waits to be hung up on, and gives the answer, which is zero if there was none. */
static struct greeting dropped(int fd)
{
	struct greeting answer = { 0 };

	while (!hung_up(fd))
		ft_drive();
	if (recv(fd, &answer, sizeof(answer), MSG_DONTWAIT) < 0)
		recv(fd, &answer, sizeof(answer), MSG_DONTWAIT);
	close(fd);
	return answer;
}

static struct ft_node *start_connected(void)
{
	struct ft_node *node = ft_start(NULL);

	USABLE(node);
	ft_barrier();
	return node;
}

FT_TEST(stranger, garbage)
{
	static const size_t lens[] = { 1, 7, 64, sizeof(struct greeting), 4096 };
	struct ft_node *node = start_connected();

	for (size_t i = 0; i < FT_COUNT(lens); i++) {
		int fd = dial(node);

		say(fd, ft_pattern(lens[i], i), lens[i]);
		FT_EQ(dropped(fd).kind, 0);
		USABLE(node);
	}
	FT_EQ(ft_event(node, "peer_refused"), FT_COUNT(lens));
}

FT_TEST(stranger, another_version)
{
	struct ft_node *node = start_connected();
	struct greeting hello = sound_hello(node, ft_service()), answer;
	int fd = dial(node);

	/* Another version's greeting may be of any length. */
	hello.version = 99;
	say(fd, &hello, offsetof(struct greeting, id));
	answer = dropped(fd);
	FT_TRUE(answer.kind == REFUSED && answer.version == VERSION);
	FT_TRUE(ft_output_count("wire version 99"));
	USABLE(node);
}

FT_TEST(stranger, cannot_flood_the_output)
{
	struct ft_node *node = start_connected();
	struct greeting hello = sound_hello(node, ft_service());

	for (hello.version = 90; hello.version < 99; hello.version++) {
		int fd = dial(node);

		say(fd, &hello, offsetof(struct greeting, id));
		FT_EQ(dropped(fd).kind, REFUSED);
	}
	ft_barrier();
	FT_EQ(ft_output_count("wire version"), ft_ranks);
}

FT_TEST(stranger, late_descriptor_is_no_shortage, .on = FT_SHM)
{
	struct ft_node *node = start_connected();
	int fd = dial(node);
	union {
		struct cmsghdr header;
		char bytes[CMSG_SPACE(sizeof(int))];
	} rights = { .header = { CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS } };
	struct msghdr msg = { .msg_iov = &(struct iovec){ "?", 1 },
			      .msg_iovlen = 1,
			      .msg_control = &rights,
			      .msg_controllen = sizeof(rights) };

	memcpy(CMSG_DATA(&rights.header), &(int){ STDERR_FILENO }, sizeof(int));
	say(fd, "z", 1);
	FT_RET(sendmsg(fd, &msg, MSG_NOSIGNAL), 1);
	FT_EQ(dropped(fd).kind, 0);
	FT_EQ(ft_output_count("file descriptors"), 0);
}

FT_TEST(stranger, learns_nothing_from_a_refusal)
{
	static const struct greeting empty;
	struct ft_node *node = start_connected();
	struct greeting hello = sound_hello(node, ft_service()), answer;
	int fd = dial(node);

	hello.to[TOKEN_AT] ^= 1;
	say(fd, &hello, sizeof(hello));
	answer = dropped(fd);
	FT_EQ(answer.kind, REFUSED);
	FT_TRUE(!memcmp(&answer.id, &empty.id, sizeof(empty) - offsetof(struct greeting, id)));
	USABLE(node);
}

/* On the local socket even a sound hello lacks its shared memory. */
FT_TEST(stranger, malformed_hello)
{
	struct ft_node *node = start_connected();
	const char *service = ft_service();

	for (int i = 0; i < (ft_opt.transport == FT_SHM ? 5 : 4); i++) {
		struct greeting hello = sound_hello(node, service);
		int fd = dial(node);

		ft_case("case %d", i);
		hello.number = i;
		hello.kind = i == 0 ? WELCOME : hello.kind;
		hello.key_len = i == 1 ? UINT16_MAX : 0;
		hello.frame_max = i == 2 ? 1 : hello.frame_max;
		if (i == 3)
			hello.from[0]++;
		say(fd, &hello, sizeof(hello));
		dropped(fd);
		USABLE(node);
	}
}

/* It is admitted, a byte at a time, and then sends a frame that must not be believed. */
FT_TEST(stranger, length_past_the_limit, .on = FT_TCP)
{
	static const struct prefix bad[] = { { UINT32_MAX, 8, 0, 0 },
					     { FT_MIB + 1, 8, 0, 0 },
					     { 0, UINT16_MAX - 7, 0, 0 },
					     { 0, 0, 0, 0 },
					     { 0, 8, UINT8_MAX, 0 } };
	struct ft_node *node = start_connected();
	struct greeting hello = sound_hello(node, ft_service());

	for (size_t i = 0; i < FT_COUNT(bad); i++) {
		int fd = dial(node);

		ft_case("case %zu", i);
		hello.number++;
		for (size_t at = 0; at < sizeof(hello); at++) {
			say(fd, (char *)&hello + at, 1);
			ft_drive();
		}
		say(fd, &bad[i], sizeof(bad[i]));
		FT_EQ(dropped(fd).kind, WELCOME);
		USABLE(node);
	}
}

static void hear(int fd, void *bytes, size_t len)
{
	for (size_t have = 0; have < len; ft_drive()) {
		ssize_t got = recv(fd, (char *)bytes + have, len - have, MSG_DONTWAIT);

		FT_CHECK(got, "the endpoint hung up");
		have += got > 0 ? (size_t)got : 0;
	}
}

/* A peer that takes only small frames gets an eager message in many. */
FT_TEST(stranger, is_sent_the_frames_it_asks_for, .on = FT_TCP, .ranks = 1)
{
	enum { FRAME = 64 << 10, LEN = 5 * FRAME };
	struct ft_name name = { .len = NAME_SIZE };
	char *bytes = ft_alloc(FRAME);
	struct greeting hello, answer;
	struct ft_node *node;
	struct prefix prefix;
	struct xfer *send;
	int fd;

	setenv("FI_ZRNDV_RNDV_THRESHOLD", "1M", true);
	node = ft_start(NULL);
	hello = sound_hello(node, ft_service());
	hello.frame_max = FRAME;
	fd = dial(node);
	say(fd, &hello, sizeof(hello));
	hear(fd, &answer, sizeof(answer));
	FT_EQ(answer.kind, WELCOME);

	memcpy(name.bytes, hello.from, NAME_SIZE);
	node->peer[1] = ft_insert(node, &name);
	send = SEND(node, .len = LEN);
	for (size_t at = 0; at < LEN; at += prefix.len) {
		hear(fd, &prefix, sizeof(prefix));
		FT_CHECK(prefix.len <= FRAME, "a frame has %u bytes", prefix.len);
		hear(fd, bytes, prefix.header_len);
		hear(fd, bytes, prefix.len);
		ft_check_pattern(bytes, prefix.len, send->seed, at);
	}
	DONE(send);
	ft_expect_path(node, "eager");
	close(fd);
}

/*
 * A host said hello and was reset, so its socket stays open. Rank 0 calls the successor, rank 1,
 * and then takes the old hello for a crossing one. Its ACK must not complete rank 1's send.
 */
FT_TEST(stranger, stale_hello_earns_its_successor_no_reply, .on = FT_TCP)
{
	enum { WANT_ACK = 4 };
	const struct {
		struct prefix prefix;
		uint8_t header[24];
	} message = { { 0, 24, 0, 0 }, { 0, WANT_ACK } };
	struct ft_setup named = { .host = ft_host(1), .service = ft_service() };
	struct ft_node *node = ft_start(ft_is(1) ? &named : NULL);
	struct greeting hello = sound_hello(node, named.service);
	struct xfer *send;
	int fd = -1;

	ft_barrier_idle();
	if (ft_is(0)) {
		DONE(SEND(node, .len = SMALL));
		memcpy(hello.from, node->name[1].bytes, NAME_SIZE);
		fd = dial(node);
		say(fd, &hello, sizeof(hello));
		say(fd, &message, sizeof(message));
		while (!ft_event(node, "unexpected"))
			ft_drive();
		ft_drive_for(0.01);
		ft_expect_path(node, "eager");
	}
	ft_barrier_idle();
	send = SEND(node, .from = 1, .len = SMALL, .flags = FI_TRANSMIT_COMPLETE);
	FAILED(send, FI_ECONNRESET);
	ft_barrier_idle();
	if (fd >= 0)
		close(fd);
}

FT_TEST(stranger, leaves_half_way)
{
	struct ft_node *node = start_connected();
	struct greeting hello = sound_hello(node, ft_service());

	for (size_t len = 0; len < sizeof(hello); len += 23) {
		int fd = dial(node);

		if (len)
			say(fd, &hello, len);
		FT_SYS(shutdown(fd, SHUT_WR));
		FT_EQ(dropped(fd).kind, 0);
	}
	USABLE(node);
}

/* More silent callers than an endpoint keeps: they are thinned out, and a real one gets in. */
FT_TEST(stranger, silent_crowd)
{
	enum { CROWD = 400, KEPT_MAX = 300 };
	struct ft_node *node = ft_start(NULL);
	size_t before = ft_descriptors(NULL);
	int fd[CROWD] = { 0 };

	for (int i = 0; i < CROWD && ft_is(1); i++)
		fd[i] = dial(node);
	if (ft_is(1)) {
		ft_drive_for(0.05);
		FT_TRUE(ft_descriptors(NULL) <= before + CROWD + KEPT_MAX);
	}
	ft_barrier();
	USABLE(node);
	if (ft_is(1))
		dropped(fd[0]);
}

/* It takes the handshake's whole time limit, which the endpoint spends asleep. */
FT_TEST(stranger, silence, .by_name = true, .ranks = 1)
{
	struct ft_node *node = ft_start(&(struct ft_setup){ .wait = FI_WAIT_UNSPEC });
	struct greeting hello = sound_hello(node, ft_service());
	int silent = dial(node), half = dial(node);
	struct fi_cq_tagged_entry entry;

	say(half, &hello, sizeof(hello) / 2);
	while (!hung_up(silent) || !hung_up(half))
		FT_RET(fi_cq_sread(node->cq, &entry, 1, NULL, 500), -FI_EAGAIN);
	FT_EQ(ft_event(node, "peer_refused"), 2);
}
