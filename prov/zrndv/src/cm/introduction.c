/* SPDX-License-Identifier: BSD-2-Clause */
/* Builds, sends, reads and checks the messages of an introduction. */
#include "cm/introduction.h"

#include <sys/socket.h>
#include <unistd.h>

#include <rdma/fabric.h>

#include "base/copy.h"
#include "base/fd.h"

struct zrndv_introduction zrndv_introduction_make(enum zrndv_handshake_kind kind, const void *data,
						  size_t len)
{
	struct zrndv_introduction msg = {
		.prefix = { ZRNDV_INTRODUCTION_MAGIC, ZRNDV_WIRE_VERSION, kind, ZRNDV_REJECT_NONE },
		.data_len = (uint16_t)len,
	};

	assert(len <= sizeof(msg.data));
	zrndv_copy(msg.data, data, len);
	return msg;
}

/* These are the first bytes on the socket, so they fit. */
int zrndv_introduction_send(int fd, const struct zrndv_introduction *msg)
{
	ssize_t sent = TEMP_FAILURE_RETRY(send(fd, msg, sizeof(*msg), MSG_NOSIGNAL));

	if (sent < 0)
		return errno == EPIPE ? -FI_ECONNRESET : -errno;
	return sent == sizeof(*msg) ? 0 : -FI_ENOMEM;
}

static bool is_well_formed(const struct zrndv_introduction *msg)
{
	static const uint8_t zeros[sizeof(msg->reserved)];
	struct zrndv_name from;

	if (msg->data_len > sizeof(msg->data) || msg->key_len > sizeof(msg->key) ||
	    memcmp(msg->reserved, zeros, sizeof(zeros)) != 0)
		return false;
	/*
	 * We will connect to `from` if that is a local name. No open endpoint admits a request that
	 * has a token, so a stranger cannot turn our messages towards one.
	 */
	return msg->prefix.kind == ZRNDV_CONN_REJECT ||
	       (!msg->prefix.reason &&
		!zrndv_name_read(FI_FORMAT_UNSPEC, &msg->from, sizeof(from), &from) &&
		!msg->from.context && zrndv_name_has_token(&msg->from));
}

int zrndv_introduction_read(struct zrndv_introducer *introducer)
{
	struct zrndv_introduction *msg = &introducer->msg;

	while (introducer->have < sizeof(*msg)) {
		ssize_t got =
			TEMP_FAILURE_RETRY(recv(introducer->fd, (char *)msg + introducer->have,
						sizeof(*msg) - introducer->have, 0));

		if (got <= 0)
			return got ? -errno : -FI_ECONNRESET;
		introducer->have += (size_t)got;
		if (memcmp(msg->prefix.magic, ZRNDV_INTRODUCTION_MAGIC,
			   zrndv_min(introducer->have, sizeof(msg->prefix.magic))) != 0)
			return -EPROTO;
		if (introducer->have >= sizeof(msg->prefix) &&
		    msg->prefix.version != ZRNDV_WIRE_VERSION)
			return -EPROTONOSUPPORT;
	}
	return is_well_formed(msg) ? 0 : -EPROTO;
}

bool zrndv_introduction_has_key(const struct zrndv_introduction *req, const void *key, size_t len)
{
	return req->key_len == len && zrndv_same_secret(req->key, key, len);
}

void zrndv_introduction_reject(struct zrndv_introducer *introducer, enum zrndv_reject_reason reason,
			       const void *data, size_t len)
{
	struct zrndv_introduction reply = zrndv_introduction_make(ZRNDV_CONN_REJECT, data, len);

	reply.prefix.reason = reason;
	zrndv_introduction_send(introducer->fd, &reply);
	zrndv_fd_close(&introducer->fd);
}
