/* SPDX-License-Identifier: BSD-2-Clause */
/* The handshake's one message: a hello, and the answer to it. See zrndv_wire(7). */
#ifndef ZRNDV_CM_GREETING_H
#define ZRNDV_CM_GREETING_H

#include "cm/name.h"
#include "nic/shm/shm.h"

#define ZRNDV_GREETING_MAGIC "zrnd"
enum { ZRNDV_WIRE_VERSION = 3 };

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
	ZRNDV_MESSAGES_LOST,	/* see cm/ledger.h */
	ZRNDV_NO_SHARED_MEMORY, /* call again by TCP */
	ZRNDV_REFUSALS
};

/* The same in every version, so that any two can tell that they differ. */
struct zrndv_greeting_prefix {
	char magic[4];
	uint16_t version;
	uint8_t kind, refusal;
};

/* One direction of one connection. */
struct zrndv_stream {
	uint64_t series; /* the same for all that an endpoint sends to one address */
	uint64_t number; /* larger for each new stream of the endpoint */
};

/* What the sender of a lost stream believes to have arrived. All zero if there is nothing. */
struct zrndv_claim_of_delivery {
	uint64_t reader;    /* the id of the endpoint that answered it; 0 if none did */
	uint64_t number;    /* of the stream, in the greeting's series */
	uint64_t completed; /* its last operation that did not end in an error */
	/* On the sender's monotonic clock: when the stream began, and when the greeting left. */
	uint64_t began_at, sent_at;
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
	uint64_t features; /* none is defined; a reader ignores the bits that it does not know */
	struct zrndv_stream stream; /* the one that follows */
	struct zrndv_claim_of_delivery claim;
	uint64_t continues; /* see cm/fallback.h */
	uint8_t remembers;  /* the caller's program knows us from a connection that was lost */
	uint8_t reserved[7];
};

_Static_assert(sizeof(struct zrndv_greeting) == 472, "part of the wire format");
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

/* Whether both we and the greeting's sender let TCP carry data. */
bool zrndv_greeting_shares_tcp(const struct zrndv_cm *cm, const struct zrndv_greeting *greeting);

struct zrndv_refusal_meaning {
	int err;
	const char *why, *cure;
};

/* `refusal` may be any number. */
const struct zrndv_refusal_meaning *zrndv_refusal_meaning(unsigned int refusal);

#endif
