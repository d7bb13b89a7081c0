/* SPDX-License-Identifier: BSD-2-Clause */
/* Builds, sends, reads and checks handshake messages. */
#include "cm/handshake.h"

#include <inttypes.h>
#include <stdatomic.h>

#include "base/log.h"
#include "cm/cm.h"

struct zrndv_handshake zrndv_handshake_make(const struct zrndv_cm *cm,
					    enum zrndv_handshake_kind kind,
					    const struct zrndv_name *to)
{
	struct zrndv_handshake msg = {
		.prefix = { ZRNDV_HANDSHAKE_MAGIC, ZRNDV_WIRE_VERSION, kind, ZRNDV_REJECT_NONE },
	};

	/* A rejected requester may be anybody, so it learns only the version and the reason. */
	if (kind == ZRNDV_CONN_REJECT)
		return msg;
	msg.id = cm->id;
	msg.transports = (uint8_t)cm->env.params->transports;
	msg.frame_max = zrndv_ops_for_tcp()->frame_max;
	msg.features = cm->features;
	msg.flags = cm->datagram ? ZRNDV_HANDSHAKE_DATAGRAM : 0;
	if (to) {
		msg.from = cm->name;
		msg.to = *to;
		msg.wildcard = cm->wildcard;
		msg.key_len = (uint16_t)cm->key_len;
		memcpy(msg.key, cm->key, cm->key_len);
	}
	return msg;
}

int zrndv_handshake_send(struct zrndv_sock *sock, const struct zrndv_handshake *msg,
			 const int fds[ZRNDV_LOCAL_FDS])
{
	return zrndv_sock_send(sock, msg, sizeof(*msg), fds);
}

/* The length of the message, as far as the bytes that have been read tell. */
static size_t message_len(const struct zrndv_sock *sock)
{
	return sizeof(sock->msg) +
	       (sock->have < sizeof(sock->msg) ? 0 : (size_t)sock->msg.extra_len);
}

/*
 * One recvmsg, which fills sock->msg and discards what is appended to it. Over TCP it must not
 * read past the message, since frames follow. On a local socket it must offer room for the longest,
 * since the kernel drops whatever part of a packet does not fit.
 */
static ssize_t receive(struct zrndv_sock *sock)
{
	char extra[ZRNDV_HANDSHAKE_EXTRA_MAX];
	size_t known = zrndv_min(sock->have, sizeof(sock->msg));
	struct iovec iov[] = { { (char *)&sock->msg + known, sizeof(sock->msg) - known },
			       { extra,
				 sock->local ? sizeof(extra) :
					       message_len(sock) -
						       zrndv_max(sock->have, sizeof(sock->msg)) } };

	return zrndv_sock_receive(sock, iov, ZRNDV_COUNT(iov), !sock->have);
}

/* Only once in a process, since anyone can connect and state any version. */
static void alert_of_version(unsigned int version)
{
	static atomic_flag told = ATOMIC_FLAG_INIT;

	if (!atomic_flag_test_and_set(&told))
		zrndv_alert("a peer speaks wire version %u and we speak %u: run the same release "
			    "of zrndv on both sides",
			    version, ZRNDV_WIRE_VERSION);
}

/* Reads once, and checks the framing of all that has come so far. */
static int read_part(struct zrndv_sock *sock)
{
	const struct zrndv_handshake_prefix *prefix = &sock->msg.prefix;
	ssize_t got = receive(sock);

	/* A local socket reports a reset ahead of what was sent before it. */
	if (got == -ECONNRESET)
		got = receive(sock);
	if (got <= 0)
		return got ? (int)got : -FI_ECONNRESET;
	sock->have += (size_t)got;
	if (memcmp(prefix->magic, ZRNDV_HANDSHAKE_MAGIC,
		   zrndv_min(sock->have, sizeof(prefix->magic))) != 0)
		return -EPROTO;
	if (sock->have >= sizeof(*prefix) && prefix->version != ZRNDV_WIRE_VERSION) {
		alert_of_version(prefix->version);
		return -EPROTONOSUPPORT;
	}
	return message_len(sock) > sizeof(sock->msg) + ZRNDV_HANDSHAKE_EXTRA_MAX ||
			       sock->have > message_len(sock) ?
		       -EPROTO :
		       0;
}

int zrndv_handshake_read(struct zrndv_sock *sock)
{
	int err;

	do
		err = read_part(sock);
	while (!err && sock->have < message_len(sock));
	return err;
}

/* Only once in a process, like alert_of_version. */
static void alert_of_features(uint64_t we_lack, uint64_t it_lacks)
{
	static atomic_flag told = ATOMIC_FLAG_INIT;

	if (!atomic_flag_test_and_set(&told))
		zrndv_alert("%s the wire features 0x%" PRIx64
			    ", which %s: run the same release of zrndv on both sides",
			    we_lack ? "a peer requires" : "we require",
			    we_lack ? we_lack : it_lacks, we_lack ? "we lack" : "a peer lacks");
}

enum zrndv_reject_reason zrndv_handshake_negotiate(const struct zrndv_cm *cm,
						   const struct zrndv_handshake *msg)
{
	static const uint8_t zeros[sizeof(msg->reserved)];
	uint64_t agreed = cm->features.offered & msg->features.offered;
	uint64_t we_lack = msg->features.required & ~agreed,
		 it_lacks = cm->features.required & ~agreed;

	if (we_lack || it_lacks) {
		alert_of_features(we_lack, it_lacks);
		return ZRNDV_REJECT_FEATURES;
	}
	if (msg->flags & ~ZRNDV_HANDSHAKE_FLAGS || msg->wildcard > 1 || msg->prefix.reason ||
	    memcmp(msg->reserved, zeros, sizeof(zeros)) != 0)
		return ZRNDV_REJECT_FLAGS;
	if (!(msg->flags & ZRNDV_HANDSHAKE_DATAGRAM) == cm->datagram)
		return ZRNDV_REJECT_TYPE;
	return ZRNDV_REJECT_NONE;
}

bool zrndv_same_secret(const uint8_t *a, const uint8_t *b, size_t len)
{
	volatile uint8_t difference = 0;

	for (size_t i = 0; i < len; i++)
		difference |= a[i] ^ b[i];
	return !difference;
}

enum zrndv_reject_reason zrndv_handshake_check_request(const struct zrndv_cm *cm,
						       const struct zrndv_sock *sock)
{
	const struct zrndv_handshake *req = &sock->msg;
	enum zrndv_reject_reason reason;

	if (!zrndv_same_secret(req->to.token, cm->name.token, ZRNDV_TOKEN_SIZE))
		return ZRNDV_REJECT_TOKEN;
	if (req->key_len != cm->key_len || !zrndv_same_secret(req->key, cm->key, cm->key_len))
		return ZRNDV_REJECT_KEY;
	reason = zrndv_handshake_negotiate(cm, req);
	if (reason)
		return reason;
	/*
	 * SO_PEERCRED shows a requester the uid with which we began to listen, so it takes us for
	 * the same user even if our uid has changed since. We then reject it, and it retries by
	 * TCP. But a requester that has already exited cannot retry, and its frames are in its
	 * ring, so that one is accepted.
	 */
	if (sock->local)
		return sock->same_user || (sock->uid == cm->first_uid && zrndv_sock_hung_up(sock)) ?
			       ZRNDV_REJECT_NONE :
			       ZRNDV_REJECT_USER;
	return req->transports & cm->env.params->transports & zrndv_network_mask() ?
		       ZRNDV_REJECT_NONE :
		       ZRNDV_REJECT_NO_TRANSPORT;
}

bool zrndv_handshake_shares_tcp(const struct zrndv_cm *cm, const struct zrndv_handshake *msg)
{
	return msg->transports & cm->env.params->transports & zrndv_transport_mask(ZRNDV_REACH_TCP);
}

const struct zrndv_reject_meaning *zrndv_reject_meaning(unsigned int reason)
{
	static const struct zrndv_reject_meaning meanings[ZRNDV_REJECT_REASONS] = {
		[ZRNDV_REJECT_NONE] = { -EPROTO, "the handshake was malformed",
					"Check that this is the address of a zrndv endpoint" },
		[ZRNDV_REJECT_VERSION] = { -FI_ECONNREFUSED, "the wire versions differ",
					   "Run the same release of zrndv on both sides" },
		[ZRNDV_REJECT_TOKEN] = { -FI_EACCES, "the name's token is wrong or missing",
					 "Insert the whole name that the peer's fi_getname gave" },
		[ZRNDV_REJECT_KEY] = { -FI_EACCES, "the auth keys differ",
				       "Give both sides the same auth_key or FI_ZRNDV_AUTH_KEY" },
		[ZRNDV_REJECT_USER] = { -FI_EACCES, "shared memory is for one user only",
					"Add tcp to FI_ZRNDV_TRANSPORTS" },
		[ZRNDV_REJECT_NO_TRANSPORT] = { -FI_ECONNREFUSED,
						"FI_ZRNDV_TRANSPORTS leaves no path in common",
						"Give both sides the same value" },
		[ZRNDV_REJECT_NO_RESOURCES] = { -FI_ECONNREFUSED,
						"the listener is out of memory or of descriptors",
						"Raise its hard limit with ulimit -Hn, or see what "
						"else "
						"it has printed" },
		[ZRNDV_REJECT_MESSAGES_LOST] = { ZRNDV_GAP_ERROR, ZRNDV_GAP_TEXT,
						 "See zrndv_guarantees(7)" },
		[ZRNDV_REJECT_NO_SHARED_MEMORY] = { -FI_ECONNREFUSED,
						    "the listener cannot share memory with us",
						    "Add tcp to FI_ZRNDV_TRANSPORTS" },
		[ZRNDV_REJECT_FEATURES] = { -FI_ECONNREFUSED,
					    "one side requires a wire feature that the other lacks",
					    "Run the same release of zrndv on both sides" },
		[ZRNDV_REJECT_TYPE] = { -FI_ECONNREFUSED,
					"only one of the endpoints is FI_EP_DGRAM",
					"Give both sides the same endpoint type" },
		[ZRNDV_REJECT_NO_CONNECTION] = { -FI_ECONNRESET,
						 "the connection to resume has ended",
						 "Check whether the peer has restarted" },
		[ZRNDV_REJECT_NO_CONTEXT] = { -FI_EADDRNOTAVAIL,
					      "the endpoint has no receive context of that index",
					      "Check the index and rx_ctx_bits given to "
					      "fi_rx_addr" },
		[ZRNDV_REJECT_FLAGS] = { -FI_ECONNREFUSED,
					 "the handshake has a flag that one side does not know",
					 "Run the same release of zrndv on both sides" },
	};

	return &meanings[reason < ZRNDV_REJECT_REASONS ? reason : ZRNDV_REJECT_NONE];
}
