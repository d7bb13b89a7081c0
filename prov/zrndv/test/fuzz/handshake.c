/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The handshake, on local sockets and on TCP: its messages are damaged, cut short, given the wrong
 * descriptors, and replayed on new sockets. So are those that lend memory and that resume a parked
 * connection, and a local socket's notes are damaged too. A sound peer must be served afterwards.
 */
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "cm/local.h"
#include "fuzz/fuzz.h"

enum { DAMAGE, DAMAGE_PREFIX, SHORTEN, MISPASS, REPLAY, HANG_UP, CUT };
enum { QUEUE_MAX = 8, REPLAYERS = 4, PASSED_MAX = 3 };
/* Bits of the setup; sockets.c has more. */
enum { CANNOT_PASS = 64 };

struct message {
	struct zrndv_handshake handshake;
	size_t len, fd_count;
	int fds[PASSED_MAX]; /* copies of our own */
};

/* The queued commands all act on one handshake message, once `spared` others have gone by. */
static struct command queue[QUEUE_MAX];
static size_t queued, spared;
static struct message last_request;
static int replayers[REPLAYERS];
static bool cannot_pass;
static uint16_t ports[2]; /* of the two nodes */

static void close_fds(struct message *message)
{
	while (message->fd_count)
		close(message->fds[--message->fd_count]);
}

static void add_fd(struct message *message, int fd)
{
	CHECK(fd >= 0, "no descriptor: %s", strerror(errno));
	message->fds[message->fd_count++] = fd;
}

static struct message copy_of(const void *handshake, const int *fds, size_t count)
{
	struct message message = { .len = sizeof(message.handshake) };

	memcpy(&message.handshake, handshake, message.len);
	for (size_t i = 0; i < count; i++)
		add_fd(&message, dup(fds[i]));
	return message;
}

/* Memory that may be of another size, or lack the seals that keep it from a SIGBUS. */
static int false_memory(int like, struct command command)
{
	int fd = memfd_create("false", MFD_ALLOW_SEALING);
	off_t size = lseek(like, 0, SEEK_END) - (command.value & 16 ? 4096 : 0);

	CHECK(!ftruncate(fd, size > 0 ? size : 0), "no memory: %s", strerror(errno));
	fcntl(fd, F_ADD_SEALS, command.value & 15);
	return fd;
}

static void mispass(struct message *message, struct command command)
{
	int *fd, other;

	if (!message->fd_count)
		return;
	fd = &message->fds[command.b % message->fd_count];
	if (command.a % 4 == 0) {
		close(message->fds[--message->fd_count]);
	} else if (command.a % 4 == 1 && message->fd_count < PASSED_MAX) {
		add_fd(message, dup(*fd));
	} else {
		other = command.a % 4 == 2 ? false_memory(*fd, command) : dup(message->fds[0]);
		close(*fd);
		*fd = other;
	}
}

static void spoil(struct message *message)
{
	if (spared) {
		spared--;
		return;
	}
	for (const struct command *command = queue; command < queue + queued; command++) {
		/* Half of the damage goes to the last fields, which resume streams and lend memory.
		 */
		if (command->verb == DAMAGE && command->a % 2)
			damage(&message->handshake.stream,
			       sizeof(message->handshake) -
				       offsetof(struct zrndv_handshake, stream),
			       *command);
		else if (command->verb == DAMAGE)
			damage(&message->handshake, sizeof(message->handshake), *command);
		else if (command->verb == DAMAGE_PREFIX)
			damage(&message->handshake, sizeof(message->handshake.prefix), *command);
		else if (command->verb == SHORTEN)
			message->len = command->value % sizeof(message->handshake);
		else
			mispass(message, *command);
	}
	queued = 0;
}

static ssize_t transmit(int sock, struct message *message)
{
	union {
		struct cmsghdr header;
		char bytes[CMSG_SPACE(sizeof(message->fds))];
	} rights = { .bytes = { 0 } };
	struct iovec iov = { &message->handshake, 0 };
	struct msghdr msg = { .msg_iov = &iov, .msg_iovlen = 1, .msg_control = &rights };
	size_t size;
	ssize_t sent;
	int err;

	spoil(message);
	iov.iov_len = message->len;
	size = message->fd_count * sizeof(int);
	msg.msg_controllen = size ? CMSG_SPACE(size) : 0;
	rights.header.cmsg_len = CMSG_LEN(size);
	rights.header.cmsg_level = SOL_SOCKET;
	rights.header.cmsg_type = SCM_RIGHTS;
	memcpy(rights.bytes + CMSG_LEN(0), message->fds, size);
	sent = __real_sendmsg(sock, &msg, MSG_NOSIGNAL);
	err = errno;
	close_fds(message);
	errno = err;
	return sent < 0 ? sent : (ssize_t)sizeof(message->handshake);
}

static ssize_t send_note(int sock, const struct msghdr *msg, int flags)
{
	struct zrndv_closing_note note;
	struct iovec iov = { &note, msg->msg_iov->iov_len };

	if (!queued || spared || queue->verb != DAMAGE_PREFIX)
		return __real_sendmsg(sock, msg, flags);
	memcpy(&note, msg->msg_iov->iov_base, iov.iov_len);
	damage(&note, iov.iov_len, *queue);
	queued = 0;
	return __real_sendmsg(sock, &(struct msghdr){ .msg_iov = &iov, .msg_iovlen = 1 }, flags);
}

static ssize_t on_write(int sock, const struct msghdr *msg, int flags)
{
	const struct zrndv_handshake *handshake = msg->msg_iov->iov_base;
	const int *fds = msg->msg_control ? (int *)CMSG_DATA(CMSG_FIRSTHDR(msg)) : NULL;
	struct message message;

	if (fds && cannot_pass) {
		errno = ETOOMANYREFS;
		return -1;
	}
	if (msg->msg_iovlen == 1 && msg->msg_iov->iov_len <= sizeof(struct zrndv_closing_note))
		return send_note(sock, msg, flags);
	if (msg->msg_iov->iov_len != sizeof(*handshake) ||
	    memcmp(msg->msg_iov->iov_base, ZRNDV_HANDSHAKE_MAGIC, sizeof(handshake->prefix.magic)))
		return __real_sendmsg(sock, msg, flags);
	/* Only the first message on a socket says whom it is for. */
	if (handshake->to.port) {
		close_fds(&last_request);
		last_request = copy_of(handshake, fds, fds ? ZRNDV_LOCAL_FDS : 0);
	}
	message = copy_of(handshake, fds, fds ? ZRNDV_LOCAL_FDS : 0);
	return transmit(sock, &message);
}

static void hang_up(size_t replayer)
{
	if (replayers[replayer] >= 0)
		close(replayers[replayer]);
	replayers[replayer] = -1;
}

static int call(const struct zrndv_name *name, bool local)
{
	union zrndv_sockaddr tcp;
	struct sockaddr_un unix_addr;
	socklen_t len =
		local ? zrndv_local_sockaddr(name, &unix_addr) : zrndv_name_sockaddr(name, &tcp);
	int sock = local ? socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0) :
			   socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);

	/* A failure shows in that nothing can be sent. */
	(void)connect(sock, local ? (struct sockaddr *)&unix_addr : &tcp.any, len);
	return sock;
}

/* Replayer `a` sends the last request again: on a new connection, unless `b` has its second bit. */
static void replay(struct testbed *testbed, struct command command)
{
	size_t replayer = command.a % REPLAYERS;
	struct message message = copy_of(&last_request.handshake, last_request.fds,
					 command.b % 2 ? last_request.fd_count : 0);

	if (!(command.b & 2)) {
		hang_up(replayer);
		replayers[replayer] =
			call(&testbed->node[command.node]->inner->cm.name, command.b % 2);
	}
	transmit(replayers[replayer], &message);
}

static void tamper(struct testbed *testbed, struct command command)
{
	job_trust = TRUST_BROKEN;
	if (command.verb == REPLAY) {
		replay(testbed, command);
	} else if (command.verb == HANG_UP) {
		hang_up(command.a % REPLAYERS);
	} else if (command.verb == CUT) {
		sockets_cut(testbed, command);
	} else if (queued < QUEUE_MAX) {
		queue[queued++] = command;
		spared = command.node;
	}
}

/* The second node differs from the first by the bits of medium[1]. */
static void plan(const struct setup *setup, int node, struct node_plan *plan)
{
	static const char *const choices[] = { "shm", "tcp", "self,shm,tcp", "rc,ud,tcp" };
	unsigned int bits = setup->medium[0] ^ (node ? setup->medium[1] : 0);

	plan->transports = choices[bits & 3];
	plan->key = bits & 4 ? "key" : NULL;
	plan->tokenless = bits & 8;
	if (setup->medium[1] & 7)
		job_trust = zrndv_max(job_trust, TRUST_FAULTY);
}

static void join(struct testbed *testbed)
{
	last_request = (struct message){ 0 };
	cannot_pass = testbed->setup.medium[0] & CANNOT_PASS;
	memset(replayers, -1, sizeof(replayers));
	for (int node = 0; node < 2; node++)
		ports[node] = testbed->node[node]->inner->cm.name.port;
	sockets_on_write = on_write;
	sockets_confine(testbed);
}

static void desert(struct testbed *testbed)
{
	queued = spared = 0;
	sockets_on_write = NULL;
	close_fds(&last_request);
	for (size_t i = 0; i < REPLAYERS; i++)
		hang_up(i);
}

static void survive(struct testbed *testbed, int survivor)
{
	struct node_plan same = { 0 };
	struct node *sound;
	struct job *job;

	plan(&testbed->setup, survivor, &same);
	/* One that got the closed node's port could rightly be told of messages lost on the way
	 * there. */
	while ((sound = node_open(same))->inner->cm.name.port == ports[!survivor])
		node_close(sound);
	testbed->node[!survivor] = sound;
	job = job_new(sound, testbed->node[survivor],
		      (struct job_plan){ .kind = JOB_WRITE, .len = 99 });
	job_start(job);
	script_settle(sound, testbed->node[survivor]);
	CHECK(!job->near.err && job->was_written, "a sound peer is not served: %s",
	      fi_strerror(job->near.err));
	jobs_close(sound);
	testbed->node[!survivor] = NULL;
}

const struct medium handshake_medium = { plan, join, tamper, desert, survive };
