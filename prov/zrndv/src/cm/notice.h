/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What a side has to say after it has sent its own greeting and read the other's: its verdict on
 * the claim in a welcome, and which stream its replies answer. Over TCP a notice is a control
 * frame, in order with the other frames. On a local socket only the verdict travels, as one byte.
 */
#ifndef ZRNDV_CM_NOTICE_H
#define ZRNDV_CM_NOTICE_H

#include "cm/channel.h"

/* A zero byte on a local socket only wakes a sleeper. */
enum zrndv_judgement { ZRNDV_NO_CLAIM, ZRNDV_CLAIM_COVERED, ZRNDV_CLAIM_NOT_COVERED };

/* Answers the greeting that was read from `channel`. */
void zrndv_notice_send(struct zrndv_peer *peer, const struct zrndv_channel *channel,
		       enum zrndv_judgement judgement);
/* Takes the peer's verdict on our claim. */
void zrndv_notice_hear(struct zrndv_peer *peer, unsigned int judgement);
/* The TCP NIC's control function. It passes all but notices on to cm/upgrade.c. */
int zrndv_notice_control(struct zrndv_link *tcp, const void *bytes, size_t len);

#endif
