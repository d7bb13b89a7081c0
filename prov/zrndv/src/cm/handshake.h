/* SPDX-License-Identifier: BSD-2-Clause */
/* What the engine asks of the listening, accepting and dialling sides. */
#ifndef ZRNDV_CM_HANDSHAKE_H
#define ZRNDV_CM_HANDSHAKE_H

#include "cm/cm.h"

/* listen.c */
void zrndv_listen_close(struct zrndv_cm *cm);
/* Stops or resumes hearing of new connections. */
void zrndv_listen_pause(struct zrndv_cm *cm, bool pause);

/* accept.c */
void zrndv_accept_from(struct zrndv_cm *cm, struct zrndv_watch *listener);
void zrndv_accept_read_hello(struct zrndv_cm *cm, struct zrndv_channel *channel);
/* Takes in every hello that has arrived. */
void zrndv_accept_all(struct zrndv_cm *cm);
/* Each of the timers returns when it is next due. */
uint64_t zrndv_accept_timers(struct zrndv_cm *cm, uint64_t now);
void zrndv_accept_close(struct zrndv_cm *cm);
int zrndv_accept_keep_spare(struct zrndv_cm *cm);
/* What can become of a stranger: it is taken over, hung up on, refused, or tried again later. */
void zrndv_accept_unlist(struct zrndv_cm *cm, struct zrndv_channel *channel);
void zrndv_accept_drop(struct zrndv_cm *cm, struct zrndv_channel *channel);
void zrndv_accept_refuse(struct zrndv_cm *cm, struct zrndv_channel *channel,
			 enum zrndv_refusal refusal);
void zrndv_accept_park(struct zrndv_cm *cm, struct zrndv_channel *channel, uint64_t until);

/* admit.c */
/* The stranger's hello has the right token and key. */
void zrndv_admit(struct zrndv_cm *cm, struct zrndv_channel *channel);

/* dial.c */
/* The peer is in the state DIALLING: makes the first attempt. */
void zrndv_dial_start(struct zrndv_peer *peer);
void zrndv_dial_connected(struct zrndv_peer *peer);
/* We have said hello, and have yet to read the answer. */
bool zrndv_dial_awaits_answer(const struct zrndv_peer *peer);
void zrndv_dial_read_answer(struct zrndv_peer *peer);
uint64_t zrndv_dial_timers(struct zrndv_cm *cm, uint64_t now);

#endif
