/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The frames that endpoints exchange, on every transport. zrndv_wire(7) specifies them in full.
 * Fields are little-endian. A receiver refuses an opcode or a flag that it does not know, so an
 * addition needs a feature bit in the handshake, and any other change a new ZRNDV_WIRE_VERSION.
 */
#ifndef ZRNDV_PROTO_WIRE_H
#define ZRNDV_PROTO_WIRE_H

#include <rdma/fi_rma.h>

#include "nic/nic.h"

enum zrndv_opcode {
	/*
	 * Operations. They keep their order, are numbered from 1, and need credit. A short one is a
	 * single frame, and so is a medium SEND. A long one (ZRNDV_LONG) is a header that begins a
	 * transfer.
	 */
	ZRNDV_FRAME_SEND,
	ZRNDV_FRAME_WRITE,
	ZRNDV_FRAME_READ,
	ZRNDV_FRAME_ATOMIC,

	ZRNDV_FRAME_EAGER,    /* an eager fragment of the long SEND or WRITE that came last */
	ZRNDV_FRAME_DATA,     /* other bytes of a transfer */
	ZRNDV_FRAME_READ_RTS, /* the target of a long READ begins to send */
	ZRNDV_FRAME_CTS,      /* the receiver asks the sender to push bytes */
	ZRNDV_FRAME_FIN,      /* a transfer is over, or has failed */
	ZRNDV_FRAME_RESULT,   /* the bytes or the error of the short operation `ack` + 1 */
	ZRNDV_FRAME_ACK,      /* nothing but the `ack` that every header has */
	ZRNDV_FRAME_CREDIT,
	ZRNDV_FRAME_CANCEL,	/* the side that began a long operation gives it up */
	ZRNDV_FRAME_PUT_DONE,	/* the sender has written a range into the receiver's buffer */
	ZRNDV_FRAME_RECEIPT,	/* a striped DATA frame has arrived */
	ZRNDV_FRAME_GRANT,	/* gives or ends the right to reach a region directly */
	ZRNDV_FRAME_SHARE_DONE, /* the target has moved its share, or has failed to */
	ZRNDV_OPCODES
};

enum zrndv_wire_flag {
	ZRNDV_TAGGED = 1,	/* SEND */
	ZRNDV_FETCH = 1,	/* ATOMIC: it wants the old values */
	ZRNDV_CUT = 1,		/* EAGER, CANCEL: the remaining eager fragments will not come */
	ZRNDV_TIMED = 1,	/* CTS: the receiver wants to know the sender's pace */
	ZRNDV_WANT_RECEIPT = 1, /* DATA: it is striped, and may repeat bytes that have come */
	ZRNDV_OF_ATOMIC = 1,	/* RESULT: it answers an ATOMIC */

	ZRNDV_TRIAL = 2, /* CTS: the receiver is trying copy in an exchange, and asks us to join */
	ZRNDV_CQ_DATA = 2,  /* `data` is remote CQ data */
	ZRNDV_WANT_ACK = 4, /* say when it has all arrived: by `ack`, or by FIN if it is long */
	ZRNDV_STRIPE = 4, /* CTS: the bytes may be striped over the rails, and a FIN will follow */
	ZRNDV_LONG = 8,	  /* zrndv_wire_long follows, and the frame has no payload */
	ZRNDV_RTS = 16,	  /* rendezvous: the receiver chooses how the non-eager bytes move */
	ZRNDV_WANT_MATCH = 32, /* send a FIN, but not before a receive has matched */

	ZRNDV_WANT_GRANT = 64, /* WRITE, READ: send a GRANT for each key */
	/* WRITE, READ: the initiator has itself moved the first `data` bytes; see recall.h. */
	ZRNDV_RECALLED = 128,
	ZRNDV_SHARE = 1, /* WRITE, READ: the payload is a remote key for the bytes; see share.h */
	ZRNDV_STORED_SOME = 1, /* SHARE_DONE: in spite of the error */
	ZRNDV_MAY_READ = 1,    /* GRANT */
	ZRNDV_MAY_WRITE = 2,
	ZRNDV_REVOKED = 4,
};

/* In place of a count of bytes: the operation has ended, and wants no answer. */
#define ZRNDV_RECALLED_WHOLE UINT64_MAX

/*
 * `arg` holds an error number in FIN, RESULT and SHARE_DONE, an enum zrndv_mover in CTS, and the
 * sender's pace (core/tuning.h) in DATA and PUT_DONE. In WRITE, READ and ATOMIC it is as below, and
 * in all others 0.
 *
 *	15              10 9               4 3       0
 *	|  atomic's fi_op | its fi_datatype |  ranges |
 */
struct zrndv_header {
	uint8_t opcode, flags;
	uint16_t arg;
	uint32_t ack; /* how many operations the frame's sender has taken in, modulo 2^32 */
};

#define ZRNDV_ARG(ranges, datatype, op) ((uint16_t)((ranges) | (datatype) << 4 | (op) << 10))
#define ZRNDV_ARG_RANGES(arg) ((size_t)(arg)&15)
#define ZRNDV_ARG_DATATYPE(arg) ((unsigned int)(arg) >> 4 & 63)
#define ZRNDV_ARG_ARITHMETIC(arg) ((unsigned int)(arg) >> 10)

struct zrndv_wire_send {
	struct zrndv_header header;
	uint64_t data, tag;
};

/* WRITE, READ and ATOMIC. Only the ranges in use travel. Their lengths are in bytes. */
struct zrndv_wire_rma {
	struct zrndv_header header;
	uint64_t data;
	struct fi_rma_iov range[ZRNDV_IOV_MAX];
};

#define ZRNDV_RMA_SIZE(ranges) \
	(offsetof(struct zrndv_wire_rma, range) + (ranges) * sizeof(struct fi_rma_iov))

/* It follows the header of a long operation. */
struct zrndv_wire_long {
	uint64_t id; /* of the transfer at the frame's sender */
	uint64_t len;
	uint64_t eager_len; /* the bytes that follow without waiting for a CTS */
};

/* An RTS or a CTS may end with remote keys: one of these for each, and `len` bytes, padded to 8. */
struct zrndv_wire_rkey {
	uint8_t rail, transport;
	uint16_t len;
	uint32_t zero;
};

/* In the next five, `id` names the transfer at the frame's receiver. */
struct zrndv_wire_read_rts {
	struct zrndv_header header;
	uint64_t id;
	struct zrndv_wire_long sender;
};

struct zrndv_wire_cts {
	struct zrndv_header header;
	uint64_t id;
	uint64_t receiver_id;
	uint64_t end; /* push every byte below this offset that has not been pushed yet */
};

/*
 * A RECEIPT is the same: it repeats the `id`, and has the offset at which the payload ended. Its
 * `arg` is the rail that the stripe came by.
 */
struct zrndv_wire_data {
	struct zrndv_header header;
	uint64_t id, offset;
};

struct zrndv_wire_put_done {
	struct zrndv_header header;
	uint64_t id, from, to;
};

struct zrndv_wire_fin {
	struct zrndv_header header;
	uint64_t id;
	uint64_t bytes_got; /* for the sender's statistics */
};

struct zrndv_wire_credit {
	struct zrndv_header header;
	uint64_t limit, eager_limit; /* on the sum of the charges; see credit.h */
};

struct zrndv_wire_cancel {
	struct zrndv_header header;
	uint64_t id; /* of the transfer at the frame's sender */
};

/* `arg` is the transport, and the payload is its NIC's remote key. */
struct zrndv_wire_grant {
	struct zrndv_header header;
	uint64_t key;
	uint64_t first, len; /* the addresses that the key covers */
};

struct zrndv_wire_share_done {
	struct zrndv_header header;
	uint64_t number; /* of the operation that offered it */
};

/* Any header, with room for the longest. */
union zrndv_wire {
	struct zrndv_header header;
	struct zrndv_wire_send send;
	struct zrndv_wire_rma rma;
	struct zrndv_wire_read_rts read_rts;
	struct zrndv_wire_cts cts;
	struct zrndv_wire_data data;
	struct zrndv_wire_put_done put_done;
	struct zrndv_wire_fin fin;
	struct zrndv_wire_credit credit;
	struct zrndv_wire_cancel cancel;
	struct zrndv_wire_grant grant;
	struct zrndv_wire_share_done share_done;
	char bytes[ZRNDV_HEADER_MAX];
};

_Static_assert(sizeof(struct zrndv_header) == 8 && sizeof(struct zrndv_wire_send) == 24 &&
		       ZRNDV_RMA_SIZE(1) == 40 && sizeof(struct zrndv_wire_rkey) == 8 &&
		       sizeof(struct zrndv_wire_read_rts) == 40 &&
		       sizeof(struct zrndv_wire_cts) == 32 && sizeof(struct zrndv_wire_data) == 24,
	       "the wire format");
_Static_assert(sizeof(struct zrndv_wire_rma) + sizeof(struct zrndv_wire_long) +
			       sizeof(struct zrndv_wire_rkey) + ZRNDV_RKEY_MAX <=
		       ZRNDV_HEADER_MAX,
	       "the longest header has room for one remote key");

/* What an operation costs in credit. unexpected.c and target.c assert that it covers its memory. */
enum {
	ZRNDV_CHARGE_SHORT = 200, /* plus its payload, and the bytes that it asks for */
	ZRNDV_CHARGE_LONG = 2560,
	ZRNDV_CHARGE_PAGE = 4096, /* malloc rounds a large buffer up to pages */
	/* Of a short operation. The others have to fit the eager limit, but for their header. */
	ZRNDV_CHARGE_MAX = ZRNDV_CHARGE_SHORT + 2 * ZRNDV_SHORT_MAX,
	/*
	 * A sender's first credit. Its last operation may pass the limit, and must fit in 1 MiB
	 * too.
	 */
	ZRNDV_FIRST_WINDOW = (1 << 20) - ZRNDV_CHARGE_MAX,
};

/*
 * The charge of a long operation. Only a message's eager bytes can need a buffer, so RMA passes 0.
 */
static inline size_t zrndv_charge_long(size_t eager_len)
{
	return ZRNDV_CHARGE_LONG + eager_len +
	       (eager_len >= 64 * ZRNDV_KIB ? ZRNDV_CHARGE_PAGE : 0);
}

/* The error that a FIN or a RESULT carries, or 0. */
static inline int zrndv_header_error(const struct zrndv_header *header)
{
	return header->arg < FI_ERRNO_MAX ? -header->arg : -FI_EIO;
}

/* A frame that has come, and has passed the checks of dispatch.c. */
struct zrndv_frame {
	struct zrndv_link *link;
	const void *payload;
	size_t len;  /* of the payload */
	size_t have; /* how much of it is at `payload`; the NIC scatters the rest later */
	struct zrndv_wire_long long_op; /* if it has ZRNDV_LONG, or is a READ_RTS */
	size_t header_len;
	size_t rkeys_at;       /* where in the header any remote keys begin */
	union zrndv_wire wire; /* a copy, since a local peer could change the original */
};

#endif
