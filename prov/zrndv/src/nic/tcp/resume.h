/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * What send.c and receive.c call in place of the system's calls while a link is resumable, which is
 * while link->resume is set. nic/resume.h explains resuming.
 */
#ifndef ZRNDV_NIC_TCP_RESUME_H
#define ZRNDV_NIC_TCP_RESUME_H

#include <sys/socket.h>

#include "nic/resume.h"
#include "nic/tcp/state.h"

extern const struct zrndv_resume_ops zrndv_tcp_resume_ops;

/* Whether the link has a socket that can take a new frame. If not, it asks for one. */
bool zrndv_tcp_resume_can_send(struct zrndv_tcp_link *link);
/* Like sendmsg on tx_sock, but its only error is EAGAIN. */
ssize_t zrndv_tcp_resume_write(struct zrndv_tcp_link *link, const struct msghdr *msg);
/* Like `read_once`, which it calls, but its only error is EAGAIN, and it never gives 0. */
ssize_t zrndv_tcp_resume_read(struct zrndv_tcp_link *link,
			      ssize_t (*read_once)(struct zrndv_tcp_link *link));
/* Whether the other host has acknowledged all that was written. */
bool zrndv_tcp_resume_is_acknowledged(struct zrndv_tcp_link *link);
void zrndv_tcp_resume_free(struct zrndv_tcp_link *link);

#endif
