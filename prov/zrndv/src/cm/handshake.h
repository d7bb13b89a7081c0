/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The handshake message, which is the first thing that each side writes to a socket: its format,
 * sending and reading it, and checking what it says. A request and its reply have the same format.
 * zrndv_wire(7) specifies it.
 */
#ifndef ZRNDV_CM_HANDSHAKE_H
#define ZRNDV_CM_HANDSHAKE_H

#include "cm/name.h"
#include "nic/transport.h"

#define ZRNDV_HANDSHAKE_MAGIC "zrnd"
enum { ZRNDV_WIRE_VERSION = 3 };

/*
 * A feature is an addition to the wire, such as an opcode or a flag, and has one bit. Each side
 * offers the features that it understands, and requires those among them that it cannot do without.
 * A connection is rejected unless each side offers all that the other requires. It then has the
 * features that both offer, so an unknown bit that is only offered does no harm.
 *
 * Frames may follow a request before its reply has come. Those may use only the features that their
 * sender requires: a listener that lacks one rejects the request and reads no frame.
 *
 * To add a feature, define its bit here, put it in ZRNDV_FEATURES_OFFERED, and test it in
 * peer->features wherever a frame that needs it is sent or received. None is defined yet.
 */
#define ZRNDV_FEATURES_OFFERED UINT64_C(0)
#define ZRNDV_FEATURES_REQUIRED UINT64_C(0)

struct zrndv_features {
	uint64_t offered, required;
};

enum zrndv_handshake_kind {
	ZRNDV_CONN_REQ = 1, /* the requester's frames follow on this socket */
	ZRNDV_CONN_ACCEPT,  /* the listener's frames follow on this socket */
	/* Accepted, but the listener had sent a request too, and its frames follow that. */
	ZRNDV_CONN_SIMULTANEOUS,
	ZRNDV_CONN_REJECT,
	ZRNDV_CONN_JOIN,   /* a bulk rail of a connection that exists; see cm/rail_tcp.h */
	ZRNDV_CONN_RESUME, /* a parked connection goes on by this socket; see cm/resume.h */
	ZRNDV_CONN_PARK,   /* the sender of this closes the socket, but keeps the connection */
};

/* zrndv_reject_meaning has a text for each. */
enum zrndv_reject_reason {
	ZRNDV_REJECT_NONE,
	ZRNDV_REJECT_VERSION,
	ZRNDV_REJECT_TOKEN,
	ZRNDV_REJECT_KEY,
	ZRNDV_REJECT_USER,
	ZRNDV_REJECT_NO_TRANSPORT,
	ZRNDV_REJECT_NO_RESOURCES,
	ZRNDV_REJECT_MESSAGES_LOST,    /* see cm/resync.h */
	ZRNDV_REJECT_NO_SHARED_MEMORY, /* the requester should try again by TCP */
	ZRNDV_REJECT_FEATURES,
	ZRNDV_REJECT_FLAGS,	    /* an unknown flag or a reserved byte is set */
	ZRNDV_REJECT_TYPE,	    /* only one of the two is FI_EP_DGRAM */
	ZRNDV_REJECT_NO_CONNECTION, /* there is none to resume */
	ZRNDV_REJECT_NO_CONTEXT,
	ZRNDV_REJECT_REASONS
};

enum zrndv_handshake_flag {
	/*
	 * The sender has lost a connection to this address, and its program still has the address.
	 */
	ZRNDV_HANDSHAKE_RECONNECT = 1,
	ZRNDV_HANDSHAKE_DATAGRAM = 2, /* see zrndv_cm.datagram */
	/* The connection is parkable if either side sets the first, and neither the second. */
	ZRNDV_HANDSHAKE_PARKABLE = 4,
	ZRNDV_HANDSHAKE_PINNED = 8,
	ZRNDV_HANDSHAKE_LOAN = 16, /* no descriptors come with the message, which has a `loan` */
	ZRNDV_HANDSHAKE_FLAGS = ZRNDV_HANDSHAKE_RECONNECT | ZRNDV_HANDSHAKE_DATAGRAM |
				ZRNDV_HANDSHAKE_PARKABLE | ZRNDV_HANDSHAKE_PINNED |
				ZRNDV_HANDSHAKE_LOAN
};

/* The same in every wire version, so that any two can tell that they differ. */
struct zrndv_handshake_prefix {
	char magic[4];
	uint16_t version;
	uint8_t kind, reason;
};

/* Identifies a stream, which is one direction of one connection. */
struct zrndv_stream {
	uint64_t series; /* the same for all of a worker's streams to one address */
	uint64_t number; /* larger for each new stream of the worker */
};

/*
 * What the sender of a lost stream believes to have arrived; see cm/resync.h. It is all zero if
 * there is nothing to check, so `completed` also tells whether there is a record.
 */
struct zrndv_tx_record {
	uint64_t receiver_id; /* of the worker that accepted the stream; 0 if no reply came */
	uint64_t number;      /* of the stream, in the series that the message names */
	uint64_t completed;   /* the stream's last operation that did not end in an error */
	/* On the sender's monotonic clock: when the stream began, and when this message left. */
	uint64_t began_at, sent_at;
};

/* Where a new socket takes up its sender's stream; see cm/resume.h. */
struct zrndv_resumption {
	uint64_t number; /* of the socket in that stream; the first one's is 0 */
	uint64_t offset; /* of the first byte that follows */
	uint64_t parked; /* how many peers the sender has parked */
};

/* The sender's descriptors, and the files that they must refer to; see cm/loan.h. */
struct zrndv_loan {
	uint32_t fd[ZRNDV_LOCAL_FDS];
	uint64_t inode[ZRNDV_LOCAL_FDS];
};

/* The most that a later release may append to the message. */
enum { ZRNDV_HANDSHAKE_EXTRA_MAX = 2048 };

struct zrndv_handshake {
	struct zrndv_handshake_prefix prefix;
	uint64_t id;		    /* the sender's zrndv_cm.id */
	struct zrndv_name from, to; /* in a request: the sender's name, and the one that it wants */
	uint8_t wildcard;	    /* 1 if the sender listens on every address of its host */
	uint8_t transports; /* a bit for each that the sender allows; unknown bits are ignored */
	uint16_t key_len;
	uint32_t frame_max;		  /* see zrndv_tcp_ops */
	struct zrndv_local_address local; /* on a local socket, where descriptors come with it */
	uint8_t key[ZRNDV_AUTH_KEY_MAX];  /* in a request: the auth key */
	struct zrndv_features features;
	struct zrndv_stream stream; /* the one that follows this message */
	union {
		struct zrndv_tx_record tx_record;
		struct zrndv_resumption resumption; /* in a CONN_RESUME or a CONN_PARK */
	};
	/*
	 * In a fallback, the number of the receiver's stream that this connection continues; or 0.
	 */
	uint64_t continues;
	struct zrndv_loan loan;
	uint8_t flags;
	uint8_t reserved[3];
	/* How many bytes follow this struct as part of the message. We send none, and skip any. */
	uint32_t extra_len;
};

_Static_assert(sizeof(struct zrndv_handshake) == 424 + 2 * sizeof(struct zrndv_name),
	       "part of the wire format");
_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the wire format is little-endian");
_Static_assert(!(ZRNDV_FEATURES_REQUIRED & ~ZRNDV_FEATURES_OFFERED), "offer what is required");

struct zrndv_cm;
struct zrndv_sock;

/* Fills in all that does not depend on a peer's state. `to` is NULL in a reply. */
struct zrndv_handshake zrndv_handshake_make(const struct zrndv_cm *cm,
					    enum zrndv_handshake_kind kind,
					    const struct zrndv_name *to);
/* `fds` may be NULL. */
int zrndv_handshake_send(struct zrndv_sock *sock, const struct zrndv_handshake *msg,
			 const int fds[ZRNDV_LOCAL_FDS]);

/*
 * Reads what has arrived into sock->msg. Returns 0 once the message is whole, -FI_EAGAIN until
 * then, -EPROTONOSUPPORT for another wire version, or some other error.
 */
int zrndv_handshake_read(struct zrndv_sock *sock);

/* Checks the flags and the features of a request, or of a reply that accepts ours. */
enum zrndv_reject_reason zrndv_handshake_negotiate(const struct zrndv_cm *cm,
						   const struct zrndv_handshake *msg);
/*
 * Checks the request in sock->msg: its token, its key, all of the above, and its user or its
 * transports.
 */
enum zrndv_reject_reason zrndv_handshake_check_request(const struct zrndv_cm *cm,
						       const struct zrndv_sock *sock);

/* Compares in constant time, so that a requester cannot find a secret byte by byte. */
bool zrndv_same_secret(const uint8_t *a, const uint8_t *b, size_t len);

/* Whether both we and the message's sender let TCP carry data. */
bool zrndv_handshake_shares_tcp(const struct zrndv_cm *cm, const struct zrndv_handshake *msg);

/* What a rejected requester reports: the error of its operations, the cause, and advice. */
struct zrndv_reject_meaning {
	int err;
	const char *why, *cure;
};

/* `reason` comes from a peer, and may be any number. */
const struct zrndv_reject_meaning *zrndv_reject_meaning(unsigned int reason);

#endif
