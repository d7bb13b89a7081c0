/* SPDX-License-Identifier: BSD-2-Clause */
/* Keeps the list of pending connections. */
#include "cm/pending.h"

#include "base/log.h"

void zrndv_pending_add(struct zrndv_cm *cm, struct zrndv_sock *sock)
{
	TAILQ_INSERT_TAIL(&cm->pending, sock, entry);
	cm->pending_count++;
}

void zrndv_pending_remove(struct zrndv_cm *cm, struct zrndv_sock *sock)
{
	assert(cm->pending_count);
	TAILQ_REMOVE(&cm->pending, sock, entry);
	cm->pending_count--;
}

void zrndv_pending_drop(struct zrndv_cm *cm, struct zrndv_sock *sock)
{
	zrndv_pending_remove(cm, sock);
	zrndv_sock_close(cm, &sock);
}

void zrndv_pending_reject(struct zrndv_cm *cm, struct zrndv_sock *sock,
			  enum zrndv_reject_reason reason)
{
	struct zrndv_handshake rep = zrndv_handshake_make(cm, ZRNDV_CONN_REJECT, NULL);

	rep.prefix.reason = reason;
	zrndv_handshake_send(sock, &rep, NULL);
	zrndv_warn("refused a connection: %s", zrndv_reject_meaning(reason)->why);
	cm->env.stats->event[ZRNDV_EV_PEER_REFUSED]++;
	zrndv_pending_drop(cm, sock);
}

void zrndv_pending_defer(struct zrndv_cm *cm, struct zrndv_sock *sock, uint64_t until)
{
	sock->watch.role = ZRNDV_ROLE_DEFERRED;
	sock->retry_at = until;
	zrndv_watch_remove(cm, &sock->watch);
}
