/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Makes the bootstrap link, in two halves: we can send once our handshake message has gone, and
 * receive once the peer's has come.
 */
#include "cm/establish.h"

#include "base/fd.h"
#include "cm/confirm.h"
#include "cm/fallback.h"
#include "cm/loan.h"
#include "cm/nics.h"
#include "cm/park.h"
#include "cm/resume.h"
#include "cm/tx.h"

/* The message that begins our next stream or, in a fallback, continues the current one. */
static struct zrndv_handshake make_message(struct zrndv_peer *peer, enum zrndv_handshake_kind kind)
{
	struct zrndv_handshake msg = zrndv_handshake_make(
		peer->cm, kind, kind == ZRNDV_CONN_REQ ? &peer->named.name : NULL);

	msg.continues = zrndv_fallback_continues(peer);
	if (!msg.continues)
		zrndv_resync_begin_stream(peer);
	msg.stream = peer->resync.stream;
	msg.flags |= peer->lost ? ZRNDV_HANDSHAKE_RECONNECT : 0;
	msg.tx_record = peer->resync.tx_record;
	if (msg.tx_record.completed)
		msg.tx_record.sent_at = zrndv_now();
	return msg;
}

int zrndv_establish_send(struct zrndv_peer *peer, struct zrndv_sock *sock,
			 enum zrndv_handshake_kind kind)
{
	struct zrndv_cm *cm = peer->cm;
	struct zrndv_nic *nic = sock->local ?
					zrndv_cm_nic(cm, zrndv_transport_for(ZRNDV_REACH_LOCAL),
						     zrndv_resume_knock) :
					zrndv_cm_nic(cm, zrndv_transport_for(ZRNDV_REACH_TCP),
						     zrndv_confirm_on_control);
	struct zrndv_handshake msg = make_message(peer, kind);
	int fds[ZRNDV_LOCAL_FDS] = { -1, -1 };
	struct zrndv_link *link = NULL;
	int err = -FI_ENOMEM;

	assert(kind == ZRNDV_CONN_REQ || kind == ZRNDV_CONN_ACCEPT);
	assert(!peer->tx && (!peer->bootstrap || peer->fallback));
	if (nic && sock->local)
		err = zrndv_ops_for_local()->create_link(nic, sock->watch.fd, sock->pid, &link,
							 &msg.local, fds);
	else if (nic)
		link = zrndv_ops_for_tcp()->create_link(nic, sock->watch.fd);
	if (!link)
		return err;
	link->owner = peer;
	msg.flags |= zrndv_parking_offer(peer, sock, link);
	err = sock->local ? zrndv_loan_pass_or_lend(cm, sock, &msg, fds) :
			    zrndv_handshake_send(sock, &msg, NULL);
	for (size_t i = 0; i < ZRNDV_LOCAL_FDS; i++)
		zrndv_fd_close(&fds[i]);

	/*
	 * A requester that has already gone may have left frames, which only the link can read. So
	 * a reset does not fail a CONN_ACCEPT.
	 */
	if (err && (kind == ZRNDV_CONN_REQ || err != -FI_ECONNRESET)) {
		link->ops->close(link);
		return err;
	}
	peer->bootstrap = link;
	peer->features |= cm->features.required;
	sock->peer = peer;
	zrndv_peer_enter(peer, ZRNDV_PEER_REQ_SENT);
	if (kind != ZRNDV_CONN_REQ)
		return 0;
	if (sock->local || zrndv_sock_acknowledged(sock))
		zrndv_tx_try_start(peer);
	else
		zrndv_peer_await_ack(peer);
	return 0;
}

static int start_reading(struct zrndv_peer *peer, struct zrndv_sock *sock)
{
	const struct zrndv_handshake *msg = &sock->msg;
	int err;

	if (!sock->local)
		return zrndv_ops_for_tcp()->accept(peer->bootstrap, sock->watch.fd, msg->frame_max);
	err = zrndv_loan_borrow(sock);
	if (!err && sock->fds[ZRNDV_LOCAL_FDS - 1] == -EMFILE)
		err = -FI_EMFILE;
	if (err)
		return err;
	err = zrndv_ops_for_local()->accept(peer->bootstrap, &msg->local, sock->fds);
	/* Even if that failed, a fallback may salvage frames from the memory. */
	return err == -EPROTO || zrndv_loan_confirm(sock) ? -EPROTO : err;
}

/*
 * We could not map the memory that came with `msg`, because of `err`. Begins a fallback if one is
 * possible.
 */
static int continue_by_tcp(struct zrndv_peer *peer, const struct zrndv_handshake *msg, int err)
{
	if (err == -EPROTO || !zrndv_handshake_shares_tcp(peer->cm, msg))
		return err;
	return zrndv_fallback_begin(peer, msg->stream.number);
}

int zrndv_establish_receive(struct zrndv_peer *peer, struct zrndv_sock *sock)
{
	const struct zrndv_handshake *msg = &sock->msg;
	/*
	 * The caller has checked any tx record. That of a request is answered by our reply, but
	 * that of an accept needs a confirmation.
	 */
	bool checked = msg->prefix.kind == ZRNDV_CONN_ACCEPT && msg->tx_record.completed;
	int err = zrndv_rx_record_open(peer, msg);

	sock->peer = peer;
	peer->lost = 0;
	peer->features = peer->cm->features.offered & msg->features.offered;
	zrndv_peer_enter(peer, ZRNDV_PEER_CONNECTED);
	if (!peer->resync.tx_record.completed)
		zrndv_resync_clear(peer);
	if (err)
		return err;
	if (checked || msg->continues || (peer->outgoing && peer->incoming))
		zrndv_confirm_send(peer, sock, checked ? ZRNDV_RESYNC_PASSED : ZRNDV_RESYNC_NONE);
	err = start_reading(peer, sock);
	if (err)
		return sock->local ? continue_by_tcp(peer, msg, err) : err;
	zrndv_parking_settle(peer, msg->flags);
	zrndv_tx_try_start(peer);
	err = zrndv_peer_identify(peer, msg->id);
	if (!err && !sock->local)
		err = zrndv_upgrade_begin(peer);
	return err ? err : zrndv_sock_end_handshake(peer->cm, sock);
}

void zrndv_establish_merge(struct zrndv_peer *peer)
{
	int err;

	if (!peer->incoming || !peer->outgoing || peer->outgoing->watch.role != ZRNDV_ROLE_OPEN)
		return;
	/* A local link wakes its peer through the socket that it dialled, so only we may close
	 * ours. */
	if (peer->incoming->local) {
		if (!peer->err && peer->cm->id > peer->id)
			zrndv_park_local_socket(peer, peer->outgoing);
		return;
	}
	err = zrndv_sock_end_handshake(peer->cm, peer->outgoing);
	if (err)
		zrndv_peer_fail(peer, err, NULL);
	/*
	 * The side with the larger id yields. A worker that has connected to itself cannot choose.
	 */
	else if (peer->id != peer->cm->id)
		zrndv_ops_for_tcp()->merge_sockets(peer->bootstrap, peer->cm->id > peer->id);
}
