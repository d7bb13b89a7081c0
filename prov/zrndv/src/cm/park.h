/* SPDX-License-Identifier: BSD-2-Clause */
/* Closing the sockets of parkable connections (cm/parking.h), and the timers of parking. */
#ifndef ZRNDV_CM_PARK_H
#define ZRNDV_CM_PARK_H

#include "cm/cm.h"

/* The type of the control message that ends a side's use of a TCP socket. */
enum { ZRNDV_PARK_TYPE = 17 };

/* Parks, resumes and checks a bounded number of peers. Returns when it is next due. */
uint64_t zrndv_park_turn(struct zrndv_cm *cm, uint64_t now);

/*
 * A peer has been lost, and others on its host often go with it. For one round of the parked list,
 * their checks do not count towards the limit on the rate.
 */
void zrndv_park_suspect_host(const struct zrndv_peer *lost);

/* Takes a control message of ZRNDV_PARK_TYPE. */
int zrndv_park_on_control(struct zrndv_link *tcp, const void *bytes, size_t len);
/* Tells a local peer that the socket is about to close, and closes it. False if it cannot be told.
 */
bool zrndv_park_local_socket(struct zrndv_peer *peer, struct zrndv_sock *sock);
/* The peer has done that. `parked` is from its note. */
void zrndv_park_on_note(struct zrndv_sock *sock, uint32_t parked);

#endif
