/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The test plays a peer by hand, on a raw socket to one of its own endpoints. The endpoint must
 * hang up on whatever is malformed, and go on serving its real peer. zrndv_wire(7) has the layouts.
 */
#include <arpa/inet.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/un.h>
#include <unistd.h>

#include "harness/usage.h"
#include "harness/xfer.h"

enum { VERSION = 3, CONN_REQ = 1, CONN_ACCEPT = 2, CONN_REJECT = 4 };
/* In a handshake a name is followed by its other addresses and its context. */
enum { NAME_SIZE = 40, WIRE_NAME_SIZE = 56 };
enum { REJECT_FEATURES = 9, REJECT_FLAGS = 10, EXTRA_MAX = 2048 };

struct handshake {
	char magic[4];
	uint16_t version;
	uint8_t kind, reason;
	uint64_t id;
	char from[WIRE_NAME_SIZE], to[WIRE_NAME_SIZE];
	uint8_t wildcard, transports;
	uint16_t key_len;
	uint32_t frame_max;
	char local_and_key[288];
	uint64_t offered, required, series, number;
	char tx_record_continues_and_loan[72];
	uint8_t flags, reserved[3];
	uint32_t extra_len;
};

struct prefix {
	uint32_t len;
	uint16_t header_len;
	uint8_t kind, flags;
};

/* To this rank's own listener: the local one on shared memory, and otherwise TCP's. */
static int connect_raw(const struct ft_node *node)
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

/* A request that would be accepted over TCP, from the name of a port that the test holds. */
static struct handshake sound_request(const struct ft_node *node, const char *service)
{
	struct handshake req = {
		"zrnd", VERSION, CONN_REQ, .id = 7, .transports = UINT8_MAX, .frame_max = FT_MIB
	};
	in_port_t port = htons(strtol(service, NULL, 10));

	memcpy(req.to, node->name[ft_rank].bytes, NAME_SIZE);
	memcpy(req.from, node->name[0].bytes, TOKEN_AT);
	memcpy(req.from + offsetof(struct sockaddr_in, sin_port), &port, sizeof(port));
	return req;
}

static void write_all(int fd, const void *bytes, size_t len)
{
	FT_RET(send(fd, bytes, len, MSG_NOSIGNAL), len);
}

static bool hung_up(int fd)
{
	return poll(&(struct pollfd){ fd, POLLRDHUP, 0 }, 1, 0) > 0;
}

/* Waits to be hung up on, and gives the answer, which is zero if there was none. */
static struct handshake dropped(int fd)
{
	struct handshake reply = { 0 };

	while (!hung_up(fd))
		ft_drive();
	if (recv(fd, &reply, sizeof(reply), MSG_DONTWAIT) < 0)
		recv(fd, &reply, sizeof(reply), MSG_DONTWAIT);
	close(fd);
	return reply;
}

static struct ft_node *start_connected(void)
{
	struct ft_node *node = ft_start(NULL);

	USABLE(node);
	ft_barrier();
	return node;
}

FT_TEST(raw_peer, garbage)
{
	static const size_t lens[] = { 1, 7, 64, sizeof(struct handshake), 4096 };
	struct ft_node *node = start_connected();

	for (size_t i = 0; i < FT_COUNT(lens); i++) {
		int fd = connect_raw(node);

		write_all(fd, ft_pattern(lens[i], i), lens[i]);
		FT_EQ(dropped(fd).kind, 0);
		USABLE(node);
	}
	FT_EQ(ft_event(node, "peer_refused"), FT_COUNT(lens));
}

FT_TEST(raw_peer, another_version)
{
	struct ft_node *node = start_connected();
	struct handshake req = sound_request(node, ft_service()), reply;
	int fd = connect_raw(node);

	/* Another version's handshake message may be of any length. */
	req.version = 99;
	write_all(fd, &req, offsetof(struct handshake, id));
	reply = dropped(fd);
	FT_TRUE(reply.kind == CONN_REJECT && reply.version == VERSION);
	FT_TRUE(ft_output_count("wire version 99"));
	USABLE(node);
}

FT_TEST(raw_peer, cannot_flood_the_output)
{
	struct ft_node *node = start_connected();
	struct handshake req = sound_request(node, ft_service());

	for (req.version = 90; req.version < 99; req.version++) {
		int fd = connect_raw(node);

		write_all(fd, &req, offsetof(struct handshake, id));
		FT_EQ(dropped(fd).kind, CONN_REJECT);
	}
	ft_barrier();
	FT_EQ(ft_output_count("wire version"), ft_ranks);
}

FT_TEST(raw_peer, late_descriptor_is_no_shortage, .on = FT_SHM)
{
	struct ft_node *node = start_connected();
	int fd = connect_raw(node);
	union {
		struct cmsghdr header;
		char bytes[CMSG_SPACE(sizeof(int))];
	} rights = { .header = { CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS } };
	struct msghdr msg = { .msg_iov = &(struct iovec){ "?", 1 },
			      .msg_iovlen = 1,
			      .msg_control = &rights,
			      .msg_controllen = sizeof(rights) };

	memcpy(CMSG_DATA(&rights.header), &(int){ STDERR_FILENO }, sizeof(int));
	write_all(fd, "z", 1);
	FT_RET(sendmsg(fd, &msg, MSG_NOSIGNAL), 1);
	FT_EQ(dropped(fd).kind, 0);
	FT_EQ(ft_output_count("file descriptors"), 0);
}

FT_TEST(raw_peer, learns_nothing_from_a_rejection)
{
	static const struct handshake empty;
	struct ft_node *node = start_connected();
	struct handshake req = sound_request(node, ft_service()), reply;
	int fd = connect_raw(node);

	req.to[TOKEN_AT] ^= 1;
	write_all(fd, &req, sizeof(req));
	reply = dropped(fd);
	FT_EQ(reply.kind, CONN_REJECT);
	FT_TRUE(!memcmp(&reply.id, &empty.id, sizeof(empty) - offsetof(struct handshake, id)));
	USABLE(node);
}

/* On the local socket even a sound request is malformed, since it brings no shared memory. */
FT_TEST(raw_peer, malformed_request)
{
	struct ft_node *node = start_connected();
	const char *service = ft_service();

	for (int i = 0; i < (ft_opt.transport == FT_SHM ? 5 : 4); i++) {
		struct handshake req = sound_request(node, service);
		int fd = connect_raw(node);

		ft_case("case %d", i);
		req.number = i;
		req.kind = i == 0 ? CONN_ACCEPT : req.kind;
		req.key_len = i == 1 ? UINT16_MAX : 0;
		req.frame_max = i == 2 ? 1 : req.frame_max;
		if (i == 3)
			req.from[0]++;
		write_all(fd, &req, sizeof(req));
		dropped(fd);
		USABLE(node);
	}
}

/*
 * The request comes a byte at a time and is accepted; then comes a frame that must not be believed.
 */
FT_TEST(raw_peer, length_past_the_limit, .on = FT_TCP)
{
	static const struct prefix bad[] = { { UINT32_MAX, 8, 0, 0 },
					     { FT_MIB + 1, 8, 0, 0 },
					     { 0, UINT16_MAX - 7, 0, 0 },
					     { 0, 0, 0, 0 },
					     { 0, 8, UINT8_MAX, 0 } };
	struct ft_node *node = start_connected();
	struct handshake req = sound_request(node, ft_service());

	for (size_t i = 0; i < FT_COUNT(bad); i++) {
		int fd = connect_raw(node);

		ft_case("case %zu", i);
		req.number++;
		for (size_t at = 0; at < sizeof(req); at++) {
			write_all(fd, (char *)&req + at, 1);
			ft_drive();
		}
		write_all(fd, &bad[i], sizeof(bad[i]));
		FT_EQ(dropped(fd).kind, CONN_ACCEPT);
		USABLE(node);
	}
}

static void read_all(int fd, void *bytes, size_t len)
{
	for (size_t have = 0; have < len; ft_drive()) {
		ssize_t got = recv(fd, (char *)bytes + have, len - have, MSG_DONTWAIT);

		FT_CHECK(got, "the endpoint hung up");
		have += got > 0 ? (size_t)got : 0;
	}
}

/* A later release offers features that we lack, and appends fields to its request. */
FT_TEST(raw_peer, may_offer_and_append_what_is_unknown, .on = FT_TCP, .ranks = 1)
{
	static const uint32_t extra[] = { 0, 1, 40, EXTRA_MAX };
	const struct {
		struct prefix prefix;
		uint8_t header[24];
	} message = { { 0, 24, 0, 0 }, { 0 } };
	struct ft_node *node = ft_start(NULL);

	for (size_t i = 0; i < FT_COUNT(extra); i++) {
		struct handshake req = sound_request(node, ft_service()), reply;
		int fd = connect_raw(node);

		ft_case("%u more bytes", extra[i]);
		req.id += i;
		req.offered = UINT64_MAX;
		req.extra_len = extra[i];
		write_all(fd, &req, sizeof(req));
		ft_drive_for(0.002);
		write_all(fd, ft_pattern(EXTRA_MAX, i), extra[i]);
		write_all(fd, &message, sizeof(message));
		read_all(fd, &reply, sizeof(reply));
		FT_TRUE(reply.kind == CONN_ACCEPT && !reply.required && !reply.extra_len);
		/* The frame behind the appended bytes is found. */
		while (ft_event(node, "unexpected") <= i)
			ft_drive();
		FT_TRUE(!hung_up(fd));
		close(fd);
	}
	FT_EQ(ft_event(node, "peer_refused"), 0);
}

/* The reason for the rejection shows that the request was read whole, appended bytes and all. */
FT_TEST(raw_peer, may_not_require_an_unknown_feature)
{
	struct ft_node *node = start_connected();
	struct {
		struct handshake req;
		char extra[24];
	} longer = { .req = sound_request(node, ft_service()) };
	struct handshake reply;
	int fd = connect_raw(node);

	longer.req.offered = UINT64_MAX;
	longer.req.required = UINT64_C(1) << 63;
	longer.req.extra_len = sizeof(longer.extra);
	write_all(fd, &longer, sizeof(longer));
	reply = dropped(fd);
	FT_TRUE(reply.kind == CONN_REJECT && reply.reason == REJECT_FEATURES);
	FT_TRUE(ft_output_count("a peer requires the wire features 0x8000000000000000"));
	USABLE(node);
}

FT_TEST(raw_peer, may_set_no_unknown_flag_or_reserved_byte)
{
	static const size_t offsets[] = { offsetof(struct handshake, reason),
					  offsetof(struct handshake, wildcard),
					  offsetof(struct handshake, flags),
					  offsetof(struct handshake, reserved[0]),
					  offsetof(struct handshake, reserved[2]) };
	struct ft_node *node = start_connected();
	const char *service = ft_service();

	for (size_t i = 0; i < FT_COUNT(offsets); i++) {
		struct handshake req = sound_request(node, service), reply;
		int fd = connect_raw(node);

		ft_case("byte %zu", offsets[i]);
		((uint8_t *)&req)[offsets[i]] = 0x80;
		write_all(fd, &req, sizeof(req));
		reply = dropped(fd);
		FT_TRUE(reply.kind == CONN_REJECT && reply.reason == REJECT_FLAGS);
	}
	USABLE(node);
}

FT_TEST(raw_peer, may_not_append_past_the_limit)
{
	struct ft_node *node = start_connected();
	struct handshake req = sound_request(node, ft_service());
	int fd = connect_raw(node);

	req.extra_len = EXTRA_MAX + 1;
	write_all(fd, &req, sizeof(req));
	FT_EQ(dropped(fd).kind, 0);
	FT_EQ(ft_event(node, "peer_refused"), 1);
	USABLE(node);
}

/* A peer that takes only small frames gets an eager message in many. */
FT_TEST(raw_peer, is_sent_the_frames_it_asks_for, .on = FT_TCP, .ranks = 1)
{
	enum { FRAME = 64 << 10, LEN = 5 * FRAME };
	struct ft_name name = { .len = NAME_SIZE };
	char *bytes = ft_alloc(FRAME);
	struct handshake req, reply;
	struct ft_node *node;
	struct prefix prefix;
	struct xfer *send;
	int fd;

	setenv("FI_ZRNDV_RNDV_THRESHOLD", "1M", true);
	node = ft_start(NULL);
	req = sound_request(node, ft_service());
	req.frame_max = FRAME;
	fd = connect_raw(node);
	write_all(fd, &req, sizeof(req));
	read_all(fd, &reply, sizeof(reply));
	FT_EQ(reply.kind, CONN_ACCEPT);

	memcpy(name.bytes, req.from, NAME_SIZE);
	node->peer[1] = ft_insert(node, &name);
	send = SEND(node, .len = LEN);
	for (size_t at = 0; at < LEN; at += prefix.len) {
		read_all(fd, &prefix, sizeof(prefix));
		FT_CHECK(prefix.len <= FRAME, "a frame has %u bytes", prefix.len);
		read_all(fd, bytes, prefix.header_len);
		read_all(fd, bytes, prefix.len);
		ft_check_pattern(bytes, prefix.len, send->seed, at);
	}
	DONE(send);
	ft_expect_path(node, "eager");
	close(fd);
}

/*
 * A host sent a request and was reset, so its socket stays open. Rank 0 connects to the new worker
 * at that address, rank 1, and then takes the old request for a simultaneous connect. Its ACK of
 * the old message must not complete rank 1's send.
 */
FT_TEST(raw_peer, stale_request_earns_its_successor_no_reply, .on = FT_TCP)
{
	enum { WANT_ACK = 4 };
	const struct {
		struct prefix prefix;
		uint8_t header[24];
	} message = { { 0, 24, 0, 0 }, { 0, WANT_ACK } };
	struct ft_setup named = { .host = ft_host(1), .service = ft_service() };
	struct handshake req;
	struct ft_node *node;
	struct xfer *send;
	int fd = -1;

	/* Rank 1 must not reply before rank 0 has the old request, as a progress thread would. */
	unsetenv("FI_ZRNDV_AUTO_PROGRESS");
	node = ft_start(ft_is(1) ? &named : NULL);
	req = sound_request(node, named.service);
	ft_barrier_idle();
	if (ft_is(0)) {
		DONE(SEND(node, .len = SMALL));
		memcpy(req.from, node->name[1].bytes, NAME_SIZE);
		fd = connect_raw(node);
		write_all(fd, &req, sizeof(req));
		write_all(fd, &message, sizeof(message));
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

FT_TEST(raw_peer, leaves_half_way)
{
	struct ft_node *node = start_connected();
	struct handshake req = sound_request(node, ft_service());

	for (size_t len = 0; len < sizeof(req); len += 23) {
		int fd = connect_raw(node);

		if (len)
			write_all(fd, &req, len);
		FT_SYS(shutdown(fd, SHUT_WR));
		FT_EQ(dropped(fd).kind, 0);
	}
	USABLE(node);
}

/*
 * More silent sockets than an endpoint keeps pending: they are thinned out, and a real peer gets
 * in.
 */
FT_TEST(raw_peer, silent_crowd)
{
	enum { CROWD = 400, KEPT_MAX = 300 };
	struct ft_node *node = ft_start(NULL);
	size_t before = ft_descriptors(NULL);
	int fd[CROWD] = { 0 };

	for (int i = 0; i < CROWD && ft_is(1); i++)
		fd[i] = connect_raw(node);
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
FT_TEST(raw_peer, silence, .by_name = true, .ranks = 1)
{
	struct ft_node *node = ft_start(&(struct ft_setup){ .wait = FI_WAIT_UNSPEC });
	struct handshake req = sound_request(node, ft_service());
	int silent = connect_raw(node), half = connect_raw(node);
	struct fi_cq_tagged_entry entry;

	write_all(half, &req, sizeof(req) / 2);
	while (!hung_up(silent) || !hung_up(half))
		FT_RET(fi_cq_sread(node->cq, &entry, 1, NULL, 500), -FI_EAGAIN);
	FT_EQ(ft_event(node, "peer_refused"), 2);
}
