/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The introduction: how two connected endpoints learn each other's names. zrndv_wire(7) specifies
 * it.
 *
 *	client                         passive endpoint            accepting endpoint
 *	  | --- REQUEST, private data ---> | --- FI_CONNREQ ---> program ---> fi_accept
 *	  | <-- ACCEPT, private data ------------------------------------------- |
 *	  | <-- the ordinary handshake, on this socket or on the local one ----- |
 *
 * From then on the two are ordinary workers, each with a name and a token of its own. The accepting
 * one begins the handshake within fi_accept, so that neither side's FI_CONNECTED waits for the
 * other program to make progress.
 */
#ifndef ZRNDV_CM_INTRODUCTION_H
#define ZRNDV_CM_INTRODUCTION_H

#include "cm/handshake.h"

/* Not that of the handshake, so that each kind of listener turns the other's clients away. */
#define ZRNDV_INTRODUCTION_MAGIC "zrnc"

enum { ZRNDV_PRIVATE_DATA_MAX = 256 };

/* Its prefix has the kinds and reasons of the handshake's. A program's rejection has no reason. */
struct zrndv_introduction {
	struct zrndv_handshake_prefix prefix;
	uint16_t data_len, key_len;
	uint8_t transports; /* in a request, as in the handshake */
	uint8_t reserved[3];
	uint8_t token[ZRNDV_TOKEN_SIZE]; /* in a request: that of the passive endpoint */
	uint8_t key[ZRNDV_AUTH_KEY_MAX]; /* in a request */
	uint8_t data[ZRNDV_PRIVATE_DATA_MAX];
	struct zrndv_name from; /* the name of the sender's worker; none in a rejection */
};

/* A socket, and the message that is being read from it. */
struct zrndv_introducer {
	int fd;
	size_t have;
	struct zrndv_introduction msg;
};

/* `len` is at most ZRNDV_PRIVATE_DATA_MAX. */
struct zrndv_introduction zrndv_introduction_make(enum zrndv_handshake_kind kind, const void *data,
						  size_t len);
/* -FI_EAGAIN, with nothing sent, while the socket is still connecting. */
int zrndv_introduction_send(int fd, const struct zrndv_introduction *msg);

/*
 * Reads what has arrived, and never more than one message. Returns 0 once that is whole and well
 * formed, -FI_EAGAIN until then, -EPROTONOSUPPORT for another wire version, or some other error.
 */
int zrndv_introduction_read(struct zrndv_introducer *introducer);

bool zrndv_introduction_has_key(const struct zrndv_introduction *req, const void *key, size_t len);

/* Sends a rejection, and closes the socket. */
void zrndv_introduction_reject(struct zrndv_introducer *introducer, enum zrndv_reject_reason reason,
			       const void *data, size_t len);

#endif
