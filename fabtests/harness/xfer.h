/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * One transfer, described alike in every rank. The rank whose part it is posts it and
 * checks it; in the others the same lines do nothing:
 *
 *	struct xfer *send = SEND(node, .len = SMALL, .tagged = true, .tag = 7);
 *	struct xfer *recv = RECV(node, .len = SMALL, .tagged = true, .tag = 7);
 *
 *	DELIVERED(send, recv);
 *
 * Whatever belongs to the caller again, be it an iovec array or a buffer, is overwritten
 * at once, so a provider that still reads it carries wrong data.
 */
#ifndef FT_XFER_H
#define FT_XFER_H

#include "harness/node.h"

enum {
	KEY = 77,
	TOKEN_AT = 24, /* in a name of the default format */
	INJECT_SIZE = 4096,
	SMALL = 100,
	MEDIUM = 10001,	       /* eager, and too long to be short */
	LARGE = (1 << 20) + 13 /* a rendezvous on every transport */
};

#define REMOTE_ACCESS (FI_REMOTE_READ | FI_REMOTE_WRITE)

enum xfer_kind { XFER_SEND, XFER_RECV, XFER_WRITE, XFER_READ };

/*
 * Which libfabric call posts it, such as fi_send, fi_sendv or fi_sendmsg. Receives and reads have
 * only the first three forms.
 */
enum xfer_form { PLAIN, VECTOR, MESSAGE, WITH_DATA, INJECT, INJECT_DATA, FORMS };

struct xfer {
	enum xfer_kind kind;
	enum xfer_form form; /* any flags make it MESSAGE */
	int from, to; /* sender or initiator, and receiver or target; 0 and 1 if neither is set */
	const fi_addr_t *addr; /* in place of the peer's */
	size_t len;
	size_t pieces; /* 0 means FT_IOV_MAX for VECTOR and MESSAGE */
	bool tagged, directed;
	uint64_t tag, ignore, data, flags;
	uint64_t key, offset;
	uint64_t seed; /* of the pattern sent or written; 0 means the next in this thread */

	struct ft_node *node;
	bool mine;
	struct ft_vec vec;
	struct ft_op op;
};

struct xfer *xfer_new(struct ft_node *node, const struct xfer *plan);
/* One call of the API. It does not overwrite an injected buffer. */
ssize_t xfer_try(struct xfer *xfer);
struct xfer *xfer_post(struct xfer *xfer);
void xfer_free(struct xfer *xfer);

#define XFER(node, what, ...) xfer_new(node, &(struct xfer){ .kind = what, __VA_ARGS__ })
#define SEND(node, ...) FT_AT(xfer_post(XFER(node, XFER_SEND, __VA_ARGS__)))
#define RECV(node, ...) FT_AT(xfer_post(XFER(node, XFER_RECV, __VA_ARGS__)))
#define TSEND(node, ...) SEND(node, .tagged = true, __VA_ARGS__)
#define TRECV(node, ...) RECV(node, .tagged = true, __VA_ARGS__)
#define WRITE(node, ...) FT_AT(xfer_post(XFER(node, XFER_WRITE, __VA_ARGS__)))
#define READ(node, ...) FT_AT(xfer_post(XFER(node, XFER_READ, __VA_ARGS__)))

void xfer_check_end(struct xfer *xfer, int err);
void xfer_check_received(struct xfer *recv, const struct xfer *send);
void xfer_check_delivered(struct xfer *send, struct xfer *recv);
void xfer_check_read(struct xfer *read, uint64_t seed);
void xfer_check_pending(struct xfer *xfer);
void xfer_wait_unexpected(struct ft_node *node, int rank, uint64_t count);

/* These wait for the end, check the completion and the data, and free the transfer. */
#define DONE(xfer) FT_AT(xfer_check_end(xfer, 0))
#define FAILED(xfer, err) FT_AT(xfer_check_end(xfer, err))
#define READ_AS(read, seed) FT_AT(xfer_check_read(read, seed))
/* A receive shorter than the message must be truncated. */
#define RECEIVED(recv, send) FT_AT(xfer_check_received(recv, send))
#define DELIVERED(send, recv) FT_AT(xfer_check_delivered(send, recv))

/* Collective: after a while of progress in every rank, it has not completed. */
#define PENDING(xfer) FT_AT(xfer_check_pending(xfer))
/* Collective: waits until `count` messages in all have reached `rank` before their receive. */
#define UNEXPECTED(node, rank, count) FT_AT(xfer_wait_unexpected(node, rank, count))

/* Collective: a blank region under KEY, in every rank. */
void *xfer_window(struct ft_node *node, size_t len);

/* Collective: an eager message and a rendezvous go each way. */
void xfer_exchange(struct ft_node *node);
#define USABLE(node) FT_AT(xfer_exchange(node))

/* The sizes worth a sweep: around the edges of frames, chunks and thresholds. Ends at SIZE_MAX. */
size_t xfer_size(size_t index);
#define EACH_SIZE(len) \
	for (size_t len##_at = 0, len; ((len) = xfer_size(len##_at)) != SIZE_MAX; len##_at++)

/* One size for each protocol. */
extern const size_t xfer_classes[3];
#define EACH_CLASS(len) \
	for (size_t len##_at = 0, len; len##_at < 3 && ((len) = xfer_classes[len##_at]); len##_at++)

#endif
