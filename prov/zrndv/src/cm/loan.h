/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Loans: sharing memory with a local peer when its descriptors cannot be passed.
 *
 * Linux lets an ordinary user have only RLIMIT_NOFILE descriptors on their way between processes,
 * and the handshakes that wait for a few computing ranks can use them all. A handshake message then
 * only names its descriptors. The lender keeps them open until the borrower has opened them through
 * /proc, and said so. A borrower that cannot do that falls back to TCP (cm/fallback.h).
 */
#ifndef ZRNDV_CM_LOAN_H
#define ZRNDV_CM_LOAN_H

#include "cm/sock.h"

/*
 * Sends a handshake message on a local socket, and passes or lends `fds`, which the caller then
 * closes. -ETOOMANYREFS if it must wait until it can pass them.
 */
int zrndv_loan_pass_or_lend(struct zrndv_cm *cm, struct zrndv_sock *sock,
			    struct zrndv_handshake *msg, int fds[ZRNDV_LOCAL_FDS]);
/* For a closing worker: tries to pass what it has lent. True once nothing is lent on the socket. */
bool zrndv_loan_finish(struct zrndv_sock *sock);

/* Fills sock->fds with what sock->msg has lent, if anything. */
int zrndv_loan_borrow(struct zrndv_sock *sock);
/* The link holds its lease: tells the lender. -EPROTO if that has withdrawn them meanwhile. */
int zrndv_loan_confirm(struct zrndv_sock *sock);

#endif
