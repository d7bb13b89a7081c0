/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Telling the user why a peer cannot be reached, and what to do. MPI libraries turn our error
 * into a crash or a bare timeout, so this goes to stderr: once in a process for each cause.
 */
#ifndef ZRNDV_CM_DIAGNOSE_H
#define ZRNDV_CM_DIAGNOSE_H

#include "cm/peer.h"

/* We have given up connecting. `err` is the error of the last attempt. */
void zrndv_diagnose_unreachable(const struct zrndv_peer *peer, int err);
/* The peer was connected, and its host has stopped answering. */
void zrndv_diagnose_silence(const struct zrndv_peer *peer);
/* The peer's host answers, but its listener has not for FI_ZRNDV_CONNECT_TIMEOUT. */
void zrndv_diagnose_backlog(const struct zrndv_peer *peer);
/* The handshake ended in this enum zrndv_reject_reason, which may be any number. */
void zrndv_diagnose_rejection(const struct zrndv_peer *peer, unsigned int reason);

#endif
