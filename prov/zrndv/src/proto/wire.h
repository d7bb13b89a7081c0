/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The frames that endpoints exchange, on every transport; zrndv_wire(7) tells the whole story.
 * Fields are little-endian. A change here is a change of ZRNDV_WIRE_VERSION.
 */
#ifndef ZRNDV_PROTO_WIRE_H
#define ZRNDV_PROTO_WIRE_H

#include <rdma/fi_rma.h>

#include "nic/nic.h"

enum zrndv_opcode {
	/* Operations. They keep their order, are numbered from 1, and need credit. */
	ZRNDV_OP_SEND,
	ZRNDV_OP_WRITE,
	ZRNDV_OP_READ,
	ZRNDV_OP_ATOMIC,

	ZRNDV_OP_HEAD,	 /* bytes of the long operation that came last */
	ZRNDV_OP_DATA,	 /* bytes that a sink has asked for */
	ZRNDV_OP_OFFER,	 /* the target of a read describes the source */
	ZRNDV_OP_PULL,	 /* the sink asks the source to stream or to put */
	ZRNDV_OP_DONE,	 /* a transfer is over */
	ZRNDV_OP_RESULT, /* the bytes or the error of the short operation `ack` + 1 */
	ZRNDV_OP_ACK,
	ZRNDV_OP_CREDIT,
	ZRNDV_OP_CANCEL, /* the side that began a long operation gives it up */
	ZRNDV_OPCODES
};

enum zrndv_wire_flag {
	ZRNDV_TAGGED = 1, /* SEND */
	ZRNDV_FETCH = 1,  /* ATOMIC */
	ZRNDV_CUT = 1,	  /* HEAD, CANCEL: the rest of the head will not follow */
	ZRNDV_PLACED = 1, /* DATA: all up to `offset` has been put */
	ZRNDV_HALVES = 1, /* PULL: the sink gets the rest */

	ZRNDV_CQ_DATA = 2,
	ZRNDV_WANT_ACK = 4,    /* say when it is all there: by `ack`, or by DONE if it is long */
	ZRNDV_LONG = 8,	       /* zrndv_wire_long follows, and the frame has no payload */
	ZRNDV_RENDEZVOUS = 16, /* the sink chooses how the bytes after the head move */
	ZRNDV_WANT_MATCH = 32, /* DONE waits for a receive */
};

/*
 * `arg` holds an error number (DONE, RESULT), or else:
 *
 *	15                              8 7          4 3        0
 *	| a descriptor's transport, or    | the atomic | ranges |
 *	| the atomic operation            | datatype   |        |
 */
struct zrndv_header {
	uint8_t opcode, flags;
	uint16_t arg;
	uint32_t ack; /* the operations that the sender of this frame has taken in */
};

#define ZRNDV_ARG(ranges, datatype, high) ((uint16_t)((ranges) | (datatype) << 4 | (high) << 8))
#define ZRNDV_ARG_RANGES(arg) ((size_t)(arg)&15)
#define ZRNDV_ARG_DATATYPE(arg) ((unsigned int)(arg) >> 4 & 15)
#define ZRNDV_ARG_HIGH(arg) ((unsigned int)(arg) >> 8)

struct zrndv_wire_send {
	struct zrndv_header header;
	uint64_t data, tag;
};

/* Only the ranges in use travel. Their lengths are in bytes. */
struct zrndv_wire_rma {
	struct zrndv_header header;
	uint64_t data;
	struct fi_rma_iov range[ZRNDV_IOV_MAX];
};

#define ZRNDV_RMA_SIZE(ranges) \
	(offsetof(struct zrndv_wire_rma, range) + (ranges) * sizeof(struct fi_rma_iov))

/* In this and in PULL, the rest of the header is the NIC's description of an exposed buffer. */
struct zrndv_wire_long {
	uint64_t id; /* of the end at the sender of this frame */
	uint64_t len;
	uint64_t head; /* the bytes that follow unasked */
};

/* In the next four, `id` names the end at the receiver of the frame. */
struct zrndv_wire_offer {
	struct zrndv_header header;
	uint64_t id;
	struct zrndv_wire_long source;
};

struct zrndv_wire_pull {
	struct zrndv_header header;
	uint64_t id, sink, end;
};

struct zrndv_wire_data {
	struct zrndv_header header;
	uint64_t id, offset;
};

struct zrndv_wire_done {
	struct zrndv_header header;
	uint64_t id, got;
};

struct zrndv_wire_credit {
	struct zrndv_header header;
	uint64_t limit, eager_limit; /* on the sum of the charges; see credit.h */
};

struct zrndv_wire_cancel {
	struct zrndv_header header;
	uint64_t id; /* of the end at the sender of this frame */
};

/* What an operation costs in credit. proto/unexpected.c asserts that these cover its memory. */
enum {
	ZRNDV_CHARGE_SHORT = 200, /* plus its payload, and the bytes that it asks for */
	ZRNDV_CHARGE_LONG = 1536,
	ZRNDV_CHARGE_PAGE = 4096, /* malloc rounds a large buffer up to pages */
	ZRNDV_CHARGE_MAX = ZRNDV_CHARGE_SHORT + 2 * ZRNDV_WHOLE_MAX,
	/* A sender's first credit. Its last operation may pass the limit, and must fit in 1 MiB
	   too. */
	ZRNDV_FIRST_WINDOW = (1 << 20) - ZRNDV_CHARGE_MAX,
};

/* The charge of a long operation. Only a message's head can need a buffer, so RMA passes 0. */
static inline size_t zrndv_charge_long(size_t head)
{
	return ZRNDV_CHARGE_LONG + head + (head >= 64 * ZRNDV_KIB ? ZRNDV_CHARGE_PAGE : 0);
}

/* Any header, with room for the longest. */
union zrndv_wire {
	struct zrndv_header header;
	struct zrndv_wire_send send;
	struct zrndv_wire_rma rma;
	struct zrndv_wire_offer offer;
	struct zrndv_wire_pull pull;
	struct zrndv_wire_data data;
	struct zrndv_wire_done done;
	struct zrndv_wire_credit credit;
	struct zrndv_wire_cancel cancel;
	char bytes[ZRNDV_HEADER_MAX];
};

_Static_assert(sizeof(struct zrndv_header) == 8 && sizeof(struct zrndv_wire_send) == 24 &&
		       ZRNDV_RMA_SIZE(1) == 40 && sizeof(struct zrndv_wire_offer) == 40 &&
		       sizeof(struct zrndv_wire_pull) == 32 && sizeof(struct zrndv_wire_data) == 24,
	       "the wire format");
_Static_assert(sizeof(struct zrndv_wire_rma) + sizeof(struct zrndv_wire_long) + ZRNDV_EXPOSED_MAX <=
		       ZRNDV_HEADER_MAX,
	       "the longest header fits a frame");

/* A frame that has come. Its header is a copy, since a peer could change the original. */
struct zrndv_frame {
	enum zrndv_transport transport;
	const void *payload;
	size_t have, len;
	size_t header_len;
	size_t fixed_len; /* where its extension or descriptor begins */
	union zrndv_wire wire;
};

#endif
