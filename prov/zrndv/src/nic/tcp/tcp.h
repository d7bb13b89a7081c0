/* SPDX-License-Identifier: BSD-2-Clause */
/* The TCP NIC, as the connection manager sees it. Sockets are lent to it, and outlive the link. */
#ifndef ZRNDV_NIC_TCP_TCP_H
#define ZRNDV_NIC_TCP_TCP_H

#include "nic/transport.h"

/* A payload of the first size is always accepted; we accept up to the second. */
#define ZRNDV_TCP_FRAME_MIN (64 * ZRNDV_KIB)
#define ZRNDV_TCP_FRAME_MAX ZRNDV_MIB

/* Takes a control frame, with the meaning of the host's deliver. */
typedef int zrndv_tcp_control_fn(struct zrndv_link *link, const void *bytes, size_t len);

struct zrndv_nic *zrndv_tcp_open(const struct zrndv_nic_env *env, zrndv_tcp_control_fn *control);

/* A link that writes to `sock`. */
struct zrndv_link *zrndv_tcp_link(struct zrndv_nic *nic, int sock);

/* The peer's frames come on `sock`, and it takes payloads of up to `frame_max`. */
int zrndv_tcp_accept(struct zrndv_link *link, int sock, size_t frame_max);

/*
 * After a simultaneous connect each direction has a socket, and every frame draws
 * a packet just to acknowledge it. Both sides call this once the handshakes are over;
 * the one that `yields` moves its frames to the other's socket, behind a marker.
 */
void zrndv_tcp_converge(struct zrndv_link *link, bool we_switch);

/* Sends bytes, sized as a header is, to the peer's control function, in order with the frames. */
int zrndv_tcp_control(struct zrndv_link *link, const void *bytes, size_t len);

enum { ZRNDV_TCP_NOTICE_SIZE = 24 };

/* The same for one message that is never refused: if the link is full, it goes before the next
 * frame. */
void zrndv_tcp_notice(struct zrndv_link *link, const void *bytes);

/* Queues a copy of a whole frame, however full the socket. Only before the link's first send. */
int zrndv_tcp_queue(struct zrndv_link *link, const void *header, size_t header_len,
		    const void *payload, size_t len);

#endif
