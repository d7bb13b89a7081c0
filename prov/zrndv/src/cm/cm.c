/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * Opens and closes the connection manager, and runs its turns: each epoll event goes to the file
 * that owns it, and then the timers run.
 */
#include "cm/cm.h"

#include <sys/epoll.h>
#include <sys/random.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "base/fd.h"
#include "cm/accept.h"
#include "cm/confirm.h"
#include "cm/connect.h"
#include "cm/departed.h"
#include "cm/disconnect.h"
#include "cm/establish.h"
#include "cm/fallback.h"
#include "cm/listen.h"
#include "cm/loan.h"
#include "cm/local.h"
#include "cm/park.h"
#include "cm/resume.h"
#include "cm/siblings.h"

/* The most that a turn takes: epoll events, notes from one socket, and peers to check for silence.
 */
enum { EVENTS = 64, NOTES = 16, CHECKS = 64 };
/* Between the turns of a worker that polls: normally, and during a handshake. */
#define TURN_GAP (100 * ZRNDV_US)
#define TURN_GAP_PENDING (10 * ZRNDV_US)
/* The least time between two rounds of check_silence, and that between the steps of one. */
#define CHECK_GAP_MIN (250 * ZRNDV_MS)
#define CHECK_STEP_GAP ZRNDV_MS

int zrndv_cm_open(struct zrndv_cm *cm, const struct zrndv_cm_callbacks *callbacks,
		  const struct zrndv_nic_env *env, const void *key, size_t key_len)
{
	*cm = (struct zrndv_cm){ .env = *env,
				 .callbacks = callbacks,
				 .features = { ZRNDV_FEATURES_OFFERED, ZRNDV_FEATURES_REQUIRED },
				 .key_len = key_len,
				 .first_uid = geteuid(),
				 .spare_fd = -1,
				 .timer.fd = -1,
				 .timer_at = ZRNDV_NEVER,
				 .timer_set = ZRNDV_NEVER,
				 .listen_at = ZRNDV_NEVER };
	memcpy(cm->key, key, key_len);
	for (size_t i = 0; i < ZRNDV_COUNT(cm->listener); i++)
		cm->listener[i].fd = -1;
	TAILQ_INIT(&cm->peers);
	TAILQ_INIT(&cm->connecting);
	TAILQ_INIT(&cm->failed);
	TAILQ_INIT(&cm->pending);
	TAILQ_INIT(&cm->closed);
	TAILQ_INIT(&cm->resync.orphans);
	TAILQ_INIT(&cm->resync.gaps);
	zrndv_parking_open(cm);
	cm->epoll = ZRNDV_FD_OPEN(epoll_create1(EPOLL_CLOEXEC));
	if (cm->epoll < 0)
		return cm->epoll;
	if (TEMP_FAILURE_RETRY(getrandom(&cm->id, sizeof(cm->id), 0)) < 0)
		return -errno;
	zrndv_resync_open(cm);
	return zrndv_accept_keep_spare(cm);
}

int zrndv_cm_allow_sleep(struct zrndv_cm *cm)
{
	if (cm->timer.fd < 0)
		cm->timer.fd =
			ZRNDV_FD_OPEN(timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC));
	if (cm->timer.fd < 0)
		return cm->timer.fd;
	return zrndv_watch_set(cm, &cm->timer, ZRNDV_ROLE_TIMER, EPOLLIN);
}

/* Takes one note from a local socket, which that may close. False if there is none. */
static bool take_note(struct zrndv_sock *sock)
{
	struct zrndv_closing_note note = { 0 };

	if (TEMP_FAILURE_RETRY(recv(sock->watch.fd, &note, sizeof(note), 0)) <= 0)
		return false;
	if (note.note == ZRNDV_NOTE_CLOSING) {
		zrndv_park_on_note(sock, note.parked);
	} else if (note.note == ZRNDV_NOTE_TAKEN) {
		zrndv_sock_end_loan(sock);
		zrndv_establish_merge(sock->peer);
	} else {
		zrndv_confirm_on_result(sock->peer, note.note);
	}
	return true;
}

/* An event on a socket whose handshake is over: it has closed, or a local peer has written to it.
 */
static void on_open_socket(struct zrndv_sock *sock, uint32_t events)
{
	bool hung_up = events & (EPOLLRDHUP | EPOLLHUP | EPOLLERR);
	int err = hung_up ? zrndv_socket_error(sock->watch.fd) : 0;

	/* The last note before the end may say that the connection goes on. */
	for (int i = 0; sock->local && (hung_up || i < NOTES) && take_note(sock); i++)
		if (sock->watch.role == ZRNDV_ROLE_CLOSED)
			return;
	if (hung_up)
		zrndv_peer_fail(sock->peer, err && err != -EPIPE ? err : -FI_ECONNRESET, NULL);
	else if (sock->local)
		zrndv_ops_for_local()->wake(sock->peer->bootstrap);
}

static void dispatch(struct zrndv_cm *cm, struct zrndv_watch *watch, uint32_t events)
{
	struct zrndv_sock *sock = zrndv_container(watch, struct zrndv_sock, watch);
	uint64_t expirations;

	switch (watch->role) {
	case ZRNDV_ROLE_LISTENER:
		zrndv_accept_from(cm, watch);
		break;
	case ZRNDV_ROLE_PENDING:
		zrndv_accept_read_request(cm, sock);
		break;
	case ZRNDV_ROLE_CONNECTING:
		if (!sock->peer->err)
			zrndv_connect_on_writable(sock->peer);
		break;
	case ZRNDV_ROLE_REQ_SENT:
		zrndv_connect_read_reply(sock->peer);
		break;
	case ZRNDV_ROLE_OPEN:
		/*
		 * When a connected TCP peer closes, the TCP NIC reads its last frames and reports
		 * the end.
		 */
		if (sock->local || events & (EPOLLHUP | EPOLLERR) ||
		    sock->peer->state != ZRNDV_PEER_CONNECTED)
			on_open_socket(sock, events);
		break;
	case ZRNDV_ROLE_REDIALLING:
		if (!sock->peer->err)
			zrndv_resume_on_writable(sock->peer);
		break;
	case ZRNDV_ROLE_RESUME_SENT:
		zrndv_resume_read_reply(sock->peer);
		break;
	case ZRNDV_ROLE_NIC:
		cm->nic[watch - cm->nic_watch]->busy = true;
		cm->nic[watch - cm->nic_watch]->readable = true;
		break;
	case ZRNDV_ROLE_INBOX:
		zrndv_siblings_collect(cm);
		break;
	case ZRNDV_ROLE_TIMER:
		if (read(watch->fd, &expirations, sizeof(expirations)) > 0)
			cm->timer_set = ZRNDV_NEVER;
		break;
	default:
		break;
	}
}

static void check_peer(struct zrndv_peer *peer, uint64_t timeout)
{
	if (!peer->bootstrap || zrndv_peer_is_connecting(peer))
		return;
	/* This frees the copies of a link that has fallen idle. */
	if (peer->parkable && !zrndv_parking_is_local(peer))
		zrndv_ops_for_resume()->status(peer->bootstrap);
	if (zrndv_sock_silent(peer->outgoing, timeout) ||
	    zrndv_sock_silent(peer->incoming, timeout))
		zrndv_peer_fail(peer, -FI_ETIMEDOUT,
				"its host was silent for FI_ZRNDV_PEER_TIMEOUT");
}

/* Fails the peers whose hosts have stopped acknowledging. Returns when it is next due. */
static uint64_t check_silence(struct zrndv_cm *cm, uint64_t now)
{
	uint64_t timeout = cm->env.params->peer_timeout;
	struct zrndv_peer *peer;

	if (!cm->nic[zrndv_transport_for(ZRNDV_REACH_TCP)])
		return ZRNDV_NEVER;
	if (now < cm->check_at)
		return cm->check_at;
	peer = cm->to_check ? cm->to_check : TAILQ_FIRST(&cm->peers);
	for (int i = 0; peer && i < CHECKS; i++, peer = TAILQ_NEXT(peer, entry))
		check_peer(peer, timeout);
	cm->to_check = peer;
	cm->check_at = now + (peer ? CHECK_STEP_GAP : zrndv_max(timeout / 8, CHECK_GAP_MIN));
	return cm->check_at;
}

static void free_closed(struct zrndv_cm *cm)
{
	struct zrndv_sock *sock;

	ZRNDV_FOREACH_SAFE(sock, &cm->closed, entry)
		free(sock);
	TAILQ_INIT(&cm->closed);
}

bool zrndv_cm_turn(struct zrndv_cm *cm, uint64_t now)
{
	struct epoll_event events[EVENTS];
	int count = epoll_wait(cm->epoll, events, EVENTS, 0);
	struct zrndv_peer *peer;
	bool any = false;
	uint64_t next;

	for (int i = 0; i < count; i++)
		dispatch(cm, events[i].data.ptr, events[i].events);
	/*
	 * After a full batch, skip the timeouts: an event that is still queued may be the very
	 * reply that one of them awaits.
	 */
	next = count == EVENTS ? now :
				 zrndv_min(zrndv_connect_timers(cm, now), check_silence(cm, now));
	ZRNDV_FOREACH_SAFE(peer, &cm->failed, fail_entry)
		any |= zrndv_disconnect_failed(peer);
	next = zrndv_min(next, zrndv_accept_timers(cm, now));
	next = zrndv_min(next, zrndv_upgrade_turn(cm, now));
	next = zrndv_min(next, zrndv_park_turn(cm, now));
	free_closed(cm);

	cm->timer_at = next;
	if (count == EVENTS || !TAILQ_EMPTY(&cm->failed))
		cm->turn_at = 0;
	else if (cm->pending_count || cm->connecting_count || next <= now)
		cm->turn_at = now + TURN_GAP_PENDING;
	else
		cm->turn_at = now + TURN_GAP;
	return any || count > 0;
}

void zrndv_cm_wake_at(struct zrndv_cm *cm, uint64_t when)
{
	/* The `| 1` keeps the time from being zero, which would switch the timer off. */
	struct itimerspec at = { .it_value = { (time_t)(when / ZRNDV_SEC),
					       (long)(when % ZRNDV_SEC) | 1 } };

	if (when < cm->timer_set && !timerfd_settime(cm->timer.fd, TFD_TIMER_ABSTIME, &at, NULL))
		cm->timer_set = when;
}

bool zrndv_cm_arm(struct zrndv_cm *cm)
{
	uint64_t wake_at = cm->timer_at;
	bool idle = true;
	struct zrndv_nic *nic;

	ZRNDV_FOREACH_NIC(nic, cm, ~0U)
		idle = nic->ops->arm(nic, &wake_at) && idle;
	/* Arming a NIC may fail a link, so only now is it known whether a turn is due. */
	idle = idle && cm->turn_at && !zrndv_upgrade_due(cm);
	if (idle)
		zrndv_cm_wake_at(cm, wake_at);
	return idle;
}

void zrndv_cm_disarm(struct zrndv_cm *cm)
{
	struct zrndv_nic *nic;

	ZRNDV_FOREACH_NIC(nic, cm, ~0U)
		if (nic->ops->disarm)
			nic->ops->disarm(nic);
}

bool zrndv_cm_finish(struct zrndv_peer *peer)
{
	if (zrndv_fallback_pending(peer))
		return false;
	if (!peer->bootstrap)
		return true;
	if (!zrndv_upgrade_finish(peer))
		return false;
	peer->said_goodbye = true;
	if (!(peer->parkable ? zrndv_resume_finish(peer) :
			       peer->bootstrap->ops->finish(peer->bootstrap)))
		return false;
	/* Memory that is only lent ends with us, which matters if it holds frames. */
	return (zrndv_loan_finish(peer->outgoing) && zrndv_loan_finish(peer->incoming)) ||
	       !peer->cm->callbacks->count_ops(peer).completed;
}

void zrndv_cm_close(struct zrndv_cm *cm)
{
	struct zrndv_peer *peer;
	struct zrndv_nic *nic;

	zrndv_listen_close(cm);
	zrndv_accept_close(cm);
	TAILQ_FOREACH(peer, &cm->peers, entry)
		zrndv_disconnect_close(peer);
	/* From the end: a context's peer comes after its endpoint's, and may free that too. */
	while ((peer = TAILQ_LAST(&cm->peers, zrndv_peers)))
		zrndv_peer_free(peer);
	ZRNDV_FOREACH_NIC(nic, cm, ~0U)
		nic->ops->destroy(nic);
	zrndv_rx_records_close(cm);
	zrndv_departed_free(&cm->departed);
	free_closed(cm);
	zrndv_fd_close(&cm->timer.fd);
	zrndv_fd_close(&cm->epoll);
}
