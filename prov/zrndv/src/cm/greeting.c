/* SPDX-License-Identifier: BSD-2-Clause */
#include "cm/greeting.h"

#include <stdatomic.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/log.h"
#include "cm/channel.h"
#include "cm/cm.h"
#include "nic/tcp/tcp.h"

union rights {
	struct cmsghdr header;
	char bytes[CMSG_SPACE(ZRNDV_SHM_FDS * sizeof(int))];
};

struct zrndv_greeting zrndv_greeting_make(const struct zrndv_cm *cm, enum zrndv_greeting_kind kind,
					  const struct zrndv_name *to)
{
	struct zrndv_greeting greeting = {
		.prefix = { ZRNDV_GREETING_MAGIC, ZRNDV_WIRE_VERSION, kind, ZRNDV_ADMITTED },
	};

	/* A stranger learns nothing. */
	if (kind == ZRNDV_REFUSED)
		return greeting;
	greeting.id = cm->id;
	greeting.transports = (uint8_t)cm->env.params->transports;
	greeting.frame_max = ZRNDV_TCP_FRAME_MAX;
	if (to) {
		greeting.from = cm->name;
		greeting.to = *to;
		greeting.wildcard = cm->wildcard;
		greeting.key_len = (uint16_t)cm->key_len;
		memcpy(greeting.key, cm->key, cm->key_len);
	}
	return greeting;
}

int zrndv_greeting_send(struct zrndv_channel *channel, const struct zrndv_greeting *greeting,
			const int fds[ZRNDV_SHM_FDS])
{
	struct iovec iov = { (void *)greeting, sizeof(*greeting) };
	struct msghdr msg = { .msg_iov = &iov, .msg_iovlen = 1 };
	union rights rights = { .bytes = { 0 } };

	if (fds) {
		rights.header.cmsg_len = CMSG_LEN(ZRNDV_SHM_FDS * sizeof(int));
		rights.header.cmsg_level = SOL_SOCKET;
		rights.header.cmsg_type = SCM_RIGHTS;
		memcpy(rights.bytes + CMSG_LEN(0), fds, ZRNDV_SHM_FDS * sizeof(int));
		msg.msg_control = &rights;
		msg.msg_controllen = sizeof(rights);
	}
	/* These are the first bytes on the socket, so there is no need to wait for room. */
	while (iov.iov_len) {
		ssize_t sent = TEMP_FAILURE_RETRY(sendmsg(channel->watch.fd, &msg, MSG_NOSIGNAL));

		if (sent < 0 && errno == ETOOMANYREFS && zrndv_fd_raise_limit())
			continue;
		if (sent < 0 && errno == ETOOMANYREFS)
			zrndv_alert(
				"connections wait, since this user has RLIMIT_NOFILE descriptors "
				"on their way between processes; raise it with ulimit -n");
		if (sent < 0)
			return errno == EPIPE ? -FI_ECONNRESET : -errno;
		iov = (struct iovec){ (char *)iov.iov_base + sent, iov.iov_len - (size_t)sent };
	}
	return 0;
}

/*
 * The kernel drops passed descriptors for which we have no room, and they cannot be asked for
 * again. Opening as many beforehand makes base/fd.c raise the soft limit if it has to.
 */
static void make_room_for_descriptors(void)
{
	int fds[ZRNDV_SHM_FDS];

	for (size_t i = 0; i < ZRNDV_SHM_FDS; i++)
		fds[i] = ZRNDV_FD_OPEN(eventfd(0, EFD_CLOEXEC));
	for (size_t i = 0; i < ZRNDV_SHM_FDS; i++)
		zrndv_fd_close(&fds[i]);
}

static ssize_t receive(struct zrndv_channel *channel)
{
	struct iovec iov = { (char *)&channel->greeting + channel->have,
			     sizeof(channel->greeting) - channel->have };
	union rights rights = { .bytes = { 0 } };
	struct msghdr msg = { .msg_iov = &iov,
			      .msg_iovlen = 1,
			      .msg_control = &rights,
			      .msg_controllen = channel->have ? 0 : sizeof(rights) };
	ssize_t got;

	if (channel->local && !channel->have)
		make_room_for_descriptors();
	zrndv_fd_lock();
	got = TEMP_FAILURE_RETRY(recvmsg(channel->watch.fd, &msg, MSG_CMSG_CLOEXEC));
	if (got < 0) {
		got = -errno;
	} else if (rights.header.cmsg_level == SOL_SOCKET &&
		   rights.header.cmsg_type == SCM_RIGHTS) {
		size_t size = rights.header.cmsg_len - CMSG_LEN(0);

		memcpy(channel->fds, rights.bytes + CMSG_LEN(0), size);
		for (size_t i = 0; i < size / sizeof(int); i++)
			channel->fds[i] = zrndv_fd_record(channel->fds[i]);
	}
	/* The kernel drops the descriptors for which we have no room. */
	if (got > 0 && !channel->have && msg.msg_flags & MSG_CTRUNC &&
	    channel->fds[ZRNDV_SHM_FDS - 1] < 0) {
		errno = EMFILE;
		channel->fds[ZRNDV_SHM_FDS - 1] = zrndv_fd_record(-1);
	}
	zrndv_fd_unlock();
	return got;
}

/* Only once, since anyone may call and claim any version. */
static void alert_of_version(unsigned int version)
{
	static atomic_flag told = ATOMIC_FLAG_INIT;

	if (!atomic_flag_test_and_set(&told))
		zrndv_alert("a peer speaks wire version %u and we speak %u: run the same release "
			    "of zrndv on both sides",
			    version, ZRNDV_WIRE_VERSION);
}

int zrndv_greeting_read(struct zrndv_channel *channel)
{
	const struct zrndv_greeting_prefix *prefix = &channel->greeting.prefix;
	ssize_t got = receive(channel);

	/* A local socket reports a reset ahead of what was sent before it. */
	if (got == -ECONNRESET)
		got = receive(channel);
	if (got <= 0)
		return got ? (int)got : -FI_ECONNRESET;
	channel->have += (size_t)got;
	if (memcmp(prefix->magic, ZRNDV_GREETING_MAGIC,
		   zrndv_min(channel->have, sizeof(prefix->magic))) != 0)
		return -EPROTO;
	if (channel->have >= sizeof(*prefix) && prefix->version != ZRNDV_WIRE_VERSION) {
		alert_of_version(prefix->version);
		return -EPROTONOSUPPORT;
	}
	return channel->have == sizeof(channel->greeting) ? 0 : -FI_EAGAIN;
}

/* Takes as long whichever byte differs. */
static bool same_secret(const uint8_t *a, const uint8_t *b, size_t len)
{
	volatile uint8_t difference = 0;

	for (size_t i = 0; i < len; i++)
		difference |= a[i] ^ b[i];
	return !difference;
}

enum zrndv_refusal zrndv_greeting_judge(const struct zrndv_cm *cm,
					const struct zrndv_channel *channel)
{
	const struct zrndv_greeting *hello = &channel->greeting;

	if (!same_secret(hello->to.token, cm->name.token, ZRNDV_TOKEN_SIZE))
		return ZRNDV_WRONG_TOKEN;
	if (hello->key_len != cm->key_len || !same_secret(hello->key, cm->key, cm->key_len))
		return ZRNDV_WRONG_KEY;
	/*
	 * A caller sees the uid with which we began to listen. If ours has changed since, we send
	 * it to TCP; but one that has gone cannot call again, and its last frames are in its ring.
	 */
	if (channel->local)
		return channel->same_user || (channel->uid == cm->first_uid &&
					      zrndv_channel_hung_up(channel)) ?
			       ZRNDV_ADMITTED :
			       ZRNDV_WRONG_USER;
	return hello->transports & cm->env.params->transports & ZRNDV_NETWORK ? ZRNDV_ADMITTED :
										ZRNDV_NO_TRANSPORT;
}

bool zrndv_greeting_shares_tcp(const struct zrndv_cm *cm, const struct zrndv_greeting *greeting)
{
	return greeting->transports & cm->env.params->transports & 1U << ZRNDV_TCP;
}

const struct zrndv_refusal_meaning *zrndv_refusal_meaning(unsigned int refusal)
{
	static const struct zrndv_refusal_meaning meanings[ZRNDV_REFUSALS] = {
		[ZRNDV_ADMITTED] = { -EPROTO, "the handshake was malformed",
				     "Check that this is the address of a zrndv endpoint" },
		[ZRNDV_WRONG_VERSION] = { -FI_ECONNREFUSED, "the wire versions differ",
					  "Run the same release of zrndv on both sides" },
		[ZRNDV_WRONG_TOKEN] = { -FI_EACCES, "the name's token is wrong or missing",
					"Insert the whole name that the peer's fi_getname gave" },
		[ZRNDV_WRONG_KEY] = { -FI_EACCES, "the auth keys differ",
				      "Give both sides the same auth_key or FI_ZRNDV_AUTH_KEY" },
		[ZRNDV_WRONG_USER] = { -FI_EACCES, "shared memory is for one user only",
				       "Add tcp to FI_ZRNDV_TRANSPORTS" },
		[ZRNDV_NO_TRANSPORT] = { -FI_ECONNREFUSED,
					 "FI_ZRNDV_TRANSPORTS leaves no path in common",
					 "Give both sides the same value" },
		[ZRNDV_NO_RESOURCES] = { -FI_ECONNREFUSED,
					 "the listener is out of memory or of descriptors",
					 "Raise its hard limit with ulimit -Hn, or see what else "
					 "it has printed" },
		[ZRNDV_MESSAGES_LOST] = { ZRNDV_GAP_ERROR, zrndv_gap_text,
					  "See zrndv_guarantees(7)" },
		[ZRNDV_NO_SHARED_MEMORY] = { -FI_ECONNREFUSED,
					     "the listener cannot share memory with us",
					     "Add tcp to FI_ZRNDV_TRANSPORTS" },
	};

	return &meanings[refusal < ZRNDV_REFUSALS ? refusal : ZRNDV_ADMITTED];
}
