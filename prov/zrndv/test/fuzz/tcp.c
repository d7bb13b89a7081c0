/* SPDX-License-Identifier: BSD-2-Clause */
/* The TCP stream, on loopback: writes are cut short, refused or damaged, and frames forged. */
#include "fuzz/fuzz.h"
#include "nic/tcp/state.h"

enum { DAMAGE, SHORTEN, REFUSE, FORGE, FORGE_CONTROL, CUT, SHORTEN_ALL };
enum { QUEUE_MAX = 8, DAMAGED_MAX = 8192 };

/* What awaits the next writes, one command for each. */
static struct command queue[QUEUE_MAX];
static size_t queued, taken, write_max;

/* Writes at most `limit` bytes of the message, whose iovecs are the headers and a payload's. */
static ssize_t write_some(int sock, const struct msghdr *msg, size_t limit, int flags)
{
	struct iovec iov[1 + ZRNDV_IOV_MAX];
	size_t count = 0;

	CHECK(msg->msg_iovlen <= ZRNDV_COUNT(iov), "a write has too many iovecs");
	for (; count < msg->msg_iovlen && limit; count++) {
		iov[count] = msg->msg_iov[count];
		iov[count].iov_len = zrndv_min(iov[count].iov_len, limit);
		limit -= iov[count].iov_len;
	}
	return __real_sendmsg(sock, &(struct msghdr){ .msg_iov = iov, .msg_iovlen = count }, flags);
}

static ssize_t on_write(int sock, const struct msghdr *msg, int flags)
{
	struct iovec first = msg->msg_iov[0];
	struct command command;
	char copy[DAMAGED_MAX];

	if (first.iov_len == sizeof(struct zrndv_handshake) &&
	    !memcmp(first.iov_base, ZRNDV_HANDSHAKE_MAGIC, strlen(ZRNDV_HANDSHAKE_MAGIC)))
		return __real_sendmsg(sock, msg, flags);
	if (taken == queued)
		return write_some(sock, msg, write_max, flags);
	command = queue[taken++ % QUEUE_MAX];
	if (command.verb == SHORTEN)
		return write_some(sock, msg, 1 + command.value % DAMAGED_MAX, flags);
	if (command.verb == REFUSE) {
		errno = command.a % 2 ? EAGAIN : EINTR;
		return -1;
	}
	/* The headers are in the first iovec. */
	first = (struct iovec){ copy, zrndv_min(first.iov_len, sizeof(copy)) };
	damage(memcpy(copy, msg->msg_iov->iov_base, first.iov_len), first.iov_len, command);
	return __real_sendmsg(sock, &(struct msghdr){ .msg_iov = &first, .msg_iovlen = 1 }, flags);
}

/* A control message begins with a type and a small number; see cm/upgrade.c and cm/park.c. */
static void forge(struct testbed *testbed, struct command command)
{
	struct {
		struct zrndv_tcp_prefix prefix;
		uint32_t word[ZRNDV_HEADER_MAX / 4];
	} frame = { .word = { command.a % 32, command.b % 8 } };
	struct iovec iov = { &frame, sizeof(frame.prefix) };

	if (command.verb == FORGE)
		frame.prefix =
			(struct zrndv_tcp_prefix){ command.value, command.a * 4, command.b % 8, 0 };
	else
		frame.prefix = (struct zrndv_tcp_prefix){ 0, 8 + command.value % 64 * 8,
							  ZRNDV_TCP_CONTROL, 0 };
	iov.iov_len += zrndv_min(frame.prefix.header_len, sizeof(frame.word));
	__real_sendmsg(sockets_pick(testbed, command.node, command.b & 8),
		       &(struct msghdr){ .msg_iov = &iov, .msg_iovlen = 1 }, MSG_NOSIGNAL);
	job_trust = TRUST_BROKEN;
}

static void tamper(struct testbed *testbed, struct command command)
{
	if (command.verb == FORGE || command.verb == FORGE_CONTROL) {
		forge(testbed, command);
	} else if (command.verb == CUT) {
		sockets_cut(testbed, command);
	} else if (command.verb == SHORTEN_ALL) {
		write_max = 1000 + command.value % DAMAGED_MAX;
	} else if (queued - taken < QUEUE_MAX) {
		queue[queued++ % QUEUE_MAX] = command;
		job_trust = command.verb == DAMAGE ? TRUST_BROKEN : job_trust;
	}
}

/* This build has no verbs, so a node that may not carry data by TCP fails its peer. */
static void plan(const struct setup *setup, int node, struct node_plan *plan)
{
	static const char *const choices[] = { "tcp", "rc,ud,tcp", "tcp", "rc" };
	unsigned int choice = setup->medium[1] >> 2 * node & 3;

	plan->transports = choices[choice];
	if (choice == 3)
		job_trust = TRUST_FAULTY;
}

static void join(struct testbed *testbed)
{
	queued = taken = 0;
	write_max = SIZE_MAX;
	sockets_on_write = on_write;
	sockets_confine(testbed);
}

const struct medium tcp_medium = { .plan = plan, .join = join, .command = tamper };
