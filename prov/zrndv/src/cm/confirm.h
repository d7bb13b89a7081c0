/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The confirmation: a third message of the handshake, which a side sends once it has both sent its
 * own handshake message and read the other's. It is needed in three cases:
 *
 *	an accept had a tx record   it gives the result of the check (cm/resync.h)
 *	a simultaneous connect      it names the stream that our frames answer
 *	a fallback                  it marks where the frames by TCP begin (cm/fallback.h)
 *
 * Over TCP it is a control message, in order with the frames. On a local socket only the result
 * travels, as one byte.
 */
#ifndef ZRNDV_CM_CONFIRM_H
#define ZRNDV_CM_CONFIRM_H

#include "cm/sock.h"

/* ZRNDV_RESYNC_NONE is never sent on a local socket, where a zero byte only wakes a sleeper. */
enum zrndv_resync_result { ZRNDV_RESYNC_NONE, ZRNDV_RESYNC_PASSED, ZRNDV_RESYNC_FAILED };

/* Confirms the handshake message that was read from `sock`. */
void zrndv_confirm_send(struct zrndv_peer *peer, const struct zrndv_sock *sock,
			enum zrndv_resync_result result);
/* Takes the result of the peer's check of our tx record. `result` may be any number. */
void zrndv_confirm_on_result(struct zrndv_peer *peer, unsigned int result);
/*
 * Takes every control message from the TCP NIC, and passes on those that are for cm/park.c or
 * cm/upgrade.c.
 */
int zrndv_confirm_on_control(struct zrndv_link *tcp, const void *bytes, size_t len);

#endif
