/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What the two ends of a transfer have in common. Every long operation is one: a message,
 * a write or a read, eager or by rendezvous. core/request.h has the picture.
 */
#ifndef ZRNDV_PROTO_TRANSFER_H
#define ZRNDV_PROTO_TRANSFER_H

#include "proto/flow.h"

/* Makes the request an end that the peer may name. Its `copy` and its result's flags are set. */
void zrndv_transfer_begin(struct zrndv_vc *vc, struct zrndv_request *request, enum zrndv_end end,
			  size_t total, enum zrndv_transport transport);
/* We began it, so a fence waits for it. */
void zrndv_transfer_own(struct zrndv_request *request);

/* This end, or NULL if it has gone. */
struct zrndv_request *zrndv_transfer_find(struct zrndv_vc *vc, uint64_t id, enum zrndv_end end);

/* A peer's read may come by TCP where ours may not go. Its transfer then waits for a link. */
static inline const struct zrndv_link *zrndv_transfer_link(const struct zrndv_vc *vc)
{
	return vc->peer.tx ? vc->peer.tx : vc->peer.first;
}

size_t zrndv_transfer_threshold(const struct zrndv_vc *vc);
enum zrndv_mover zrndv_transfer_mover(const struct zrndv_vc *vc);

/*
 * Registers the first `len` bytes, and says if it could. If the peer is given
 * access, the description is added to the header in `wire`, of length *wire_len.
 */
bool zrndv_transfer_prepare(struct zrndv_request *request, size_t len, unsigned int access,
			    union zrndv_wire *wire, size_t *wire_len);

/* Keeps the description that ends the frame's header from `at`, if our link can use it. */
void zrndv_transfer_keep_remote(struct zrndv_request *request, const struct zrndv_frame *frame,
				size_t at);

/* Gives it turns at moving bytes, or takes them away. */
void zrndv_transfer_run(struct zrndv_request *request, bool run);

/* Begins a get or a put of `step` bytes. Returns what the NIC does. */
int zrndv_transfer_move(struct zrndv_request *request, size_t from, size_t step, ssize_t *quota);

void zrndv_transfer_send_done(struct zrndv_vc *vc, uint64_t id, int err, size_t got);

/* It is over, and completes as soon as nothing uses its buffer. An error cuts that use short. */
void zrndv_transfer_end(struct zrndv_request *request, int err);

int zrndv_transfer_on_done(struct zrndv_vc *vc, const struct zrndv_frame *frame);

#endif
