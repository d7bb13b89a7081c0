/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * A shared receive context, as the messages that arrive at its members see it.
 *
 * It is a receive context with a worker that has no listener, and holds only posted receives. Each
 * endpoint that is bound to it, a member, keeps its own receive context for all else: unexpected
 * messages, credit, the CQ and the counters. A receive passes to a member when a message matches
 * it there. The shared context and its members have one lock.
 */
#ifndef ZRNDV_PROTO_SHARED_RX_H
#define ZRNDV_PROTO_SHARED_RX_H

#include "proto/receive.h"

/*
 * The oldest shared receive that takes a message from `vc`, a member's. With NULL the message is
 * expected to join the member's unexpected queue, where later receives will look for it.
 */
struct zrndv_request *zrndv_shared_rx_find(struct zrndv_vc *vc,
					   const struct zrndv_envelope *envelope);

/* zrndv_receive_match for a shared receive. The request that it returns is the member's. */
struct zrndv_request *zrndv_shared_rx_match(struct zrndv_rx_ctx *member,
					    struct zrndv_request *posted,
					    const struct zrndv_envelope *envelope);

/* Follows zrndv_post_recv_match_again on a member, for the receives that it shares. */
void zrndv_shared_rx_match_again(struct zrndv_rx_ctx *member);

/*
 * A member is closing, and is about to end its transfers. Their receives were posted to the shared
 * context, which lives on, so this makes them fail there.
 */
void zrndv_shared_rx_give_back(struct zrndv_vc *vc);

/*
 * A member has lost this peer. Fails the shared receives that name it, unless another member is
 * still connected to it: that one may have its last messages, and fails them when it loses it too.
 */
void zrndv_shared_rx_fail_from(struct zrndv_vc *vc, int err);

/*
 * `source` is the shared context's own VC for a peer that a member has lost. Unless one is
 * connected to it, those that have lost it try to connect, so that its receives fail if it is gone.
 */
void zrndv_shared_rx_reconnect(struct zrndv_vc *source);

#endif
