/* SPDX-License-Identifier: BSD-2-Clause */
/* The handshake's one message: a hello, and the answer to it. See zrndv_wire(7). */
#ifndef ZRNDV_CM_GREETING_H
#define ZRNDV_CM_GREETING_H

#include "cm/name.h"
#include "nic/shm/shm.h"

#define ZRNDV_GREETING_MAGIC "zrnd"
enum { ZRNDV_WIRE_VERSION = 2 };

enum zrndv_greeting_kind {
	ZRNDV_HELLO = 1, /* the sender's frames follow */
	ZRNDV_WELCOME,	 /* and so do the answerer's */
	ZRNDV_PAIRED,	 /* the answerer's follow a hello of its own */
	ZRNDV_REFUSED,
};

enum zrndv_refusal {
	ZRNDV_ADMITTED,
	ZRNDV_WRONG_VERSION,
	ZRNDV_WRONG_TOKEN,
	ZRNDV_WRONG_KEY,
	ZRNDV_WRONG_USER,
	ZRNDV_NO_TRANSPORT,
	ZRNDV_NO_RESOURCES,
	ZRNDV_REFUSALS
};

/* The same in every version, so that any two can tell that they differ. */
struct zrndv_greeting_prefix {
	char magic[4];
	uint16_t version;
	uint8_t kind, refusal;
};

struct zrndv_greeting {
	struct zrndv_greeting_prefix prefix;
	uint64_t id; /* of this incarnation of the endpoint */
	struct zrndv_name from, to;
	uint8_t wildcard;   /* the sender listens on every address of its host */
	uint8_t transports; /* those that it allows */
	uint16_t key_len;
	uint32_t frame_max;
	struct zrndv_shm_card card; /* on a local socket, with its descriptors */
	uint8_t key[ZRNDV_AUTH_KEY_MAX];
};

_Static_assert(sizeof(struct zrndv_greeting) == 392, "part of the wire format");
_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the wire format is little-endian");

struct zrndv_cm;
struct zrndv_channel;

/* `to` is NULL in an answer. */
struct zrndv_greeting zrndv_greeting_make(const struct zrndv_cm *cm, enum zrndv_greeting_kind kind,
					  const struct zrndv_name *to);
/* `fds` may be NULL. */
int zrndv_greeting_send(struct zrndv_channel *channel, const struct zrndv_greeting *greeting,
			const int fds[ZRNDV_SHM_FDS]);

/*
 * Reads on into the channel's greeting: 0 once it is whole, -FI_EAGAIN until then,
 * -EPROTONOSUPPORT for another version, or some other error.
 */
int zrndv_greeting_read(struct zrndv_channel *channel);

enum zrndv_refusal zrndv_greeting_judge(const struct zrndv_cm *cm,
					const struct zrndv_channel *channel);

/* What a refusal means: an error code, and a static text. */
int zrndv_refusal_explain(unsigned int refusal, const char **why);

#endif
