/* SPDX-License-Identifier: BSD-2-Clause */
#include "cm/cm.h"

#include <sys/epoll.h>
#include <sys/random.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "base/fd.h"
#include "cm/fallback.h"
#include "cm/handshake.h"
#include "cm/notice.h"
#include "nic/self/self.h"
#include "nic/tcp/tcp.h"

enum { EVENTS = 64, WAKE_BYTES = 16 };
#define TURN_GAP (100 * ZRNDV_US)
#define TURN_GAP_PENDING (10 * ZRNDV_US)
#define CHECK_GAP_MIN (250 * ZRNDV_MS)

int zrndv_cm_open(struct zrndv_cm *cm, const struct zrndv_cm_callbacks *host,
		  const struct zrndv_nic_env *env, const void *key, size_t key_len)
{
	*cm = (struct zrndv_cm){ .env = *env,
				 .callbacks = host,
				 .key_len = key_len,
				 .listener = { { .fd = -1 }, { .fd = -1 } },
				 .first_uid = geteuid(),
				 .spare_fd = -1,
				 .timer.fd = -1,
				 .timer_at = ZRNDV_NEVER,
				 .timer_set = ZRNDV_NEVER,
				 .listen_at = ZRNDV_NEVER };
	memcpy(cm->key, key, key_len);
	TAILQ_INIT(&cm->peers);
	TAILQ_INIT(&cm->dialling);
	TAILQ_INIT(&cm->failed);
	TAILQ_INIT(&cm->strangers);
	TAILQ_INIT(&cm->closed);
	TAILQ_INIT(&cm->ledgers.orphans);
	TAILQ_INIT(&cm->ledgers.gaps);
	cm->epoll = ZRNDV_FD_OPEN(epoll_create1(EPOLL_CLOEXEC));
	if (cm->epoll < 0)
		return cm->epoll;
	if (TEMP_FAILURE_RETRY(getrandom(&cm->id, sizeof(cm->id), 0)) < 0)
		return -errno;
	zrndv_ledgers_open(cm);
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

static struct zrndv_nic *open_nic(struct zrndv_cm *cm, enum zrndv_transport transport)
{
	switch (transport) {
	case ZRNDV_SELF:
		return zrndv_self_open(&cm->env);
	case ZRNDV_SHM:
		return zrndv_shm_open(&cm->env);
	case ZRNDV_TCP:
		return zrndv_tcp_open(&cm->env, zrndv_notice_control);
	default:
		return zrndv_upgrade_open_nic(&cm->env);
	}
}

struct zrndv_nic *zrndv_cm_nic(struct zrndv_cm *cm, enum zrndv_transport transport)
{
	struct zrndv_watch *watch = &cm->nic_watch[transport];
	struct zrndv_nic *nic = cm->nic[transport];

	if (nic)
		return nic;
	nic = open_nic(cm, transport);
	if (!nic)
		return NULL;
	watch->fd = nic->fd;
	if (nic->fd >= 0 && zrndv_watch_set(cm, watch, ZRNDV_ROLE_NIC, EPOLLIN)) {
		nic->ops->destroy(nic);
		return NULL;
	}
	cm->nics |= 1U << transport;
	cm->nic[transport] = nic;
	return nic;
}

/* A local peer writes to its socket only to wake us, or to give its verdict on our claim. */
static void hear(struct zrndv_channel *channel, uint32_t events)
{
	bool hung_up = events & (EPOLLRDHUP | EPOLLHUP | EPOLLERR);
	int err = hung_up ? zrndv_socket_error(channel->watch.fd) : 0;
	uint8_t byte;

	for (int i = 0;
	     channel->local && i < WAKE_BYTES && recv(channel->watch.fd, &byte, 1, 0) > 0; i++)
		zrndv_notice_hear(channel->peer, byte);
	if (hung_up)
		zrndv_peer_fail(channel->peer, err && err != -EPIPE ? err : -FI_ECONNRESET, NULL);
	else if (channel->local)
		zrndv_shm_nudge(channel->peer->bootstrap);
}

static void dispatch(struct zrndv_cm *cm, struct zrndv_watch *watch, uint32_t events)
{
	struct zrndv_channel *channel = zrndv_container(watch, struct zrndv_channel, watch);
	uint64_t expirations;

	switch (watch->role) {
	case ZRNDV_ROLE_LISTENER:
		zrndv_accept_from(cm, watch);
		break;
	case ZRNDV_ROLE_STRANGER:
		zrndv_accept_read_hello(cm, channel);
		break;
	case ZRNDV_ROLE_CONNECTING:
		if (!channel->peer->err)
			zrndv_dial_connected(channel->peer);
		break;
	case ZRNDV_ROLE_GREETED:
		zrndv_dial_read_answer(channel->peer);
		break;
	case ZRNDV_ROLE_OPEN:
		if (channel->local || events & (EPOLLHUP | EPOLLERR) ||
		    channel->peer->state != ZRNDV_PEER_CONNECTED)
			hear(channel, events);
		break;
	case ZRNDV_ROLE_NIC:
		cm->nic[watch - cm->nic_watch]->busy = true;
		break;
	case ZRNDV_ROLE_TIMER:
		if (read(watch->fd, &expirations, sizeof(expirations)) > 0)
			cm->timer_set = ZRNDV_NEVER;
		break;
	default:
		break;
	}
}

static uint64_t check_silence(struct zrndv_cm *cm, uint64_t now)
{
	uint64_t timeout = cm->env.params->peer_timeout;
	struct zrndv_peer *peer;

	if (!cm->nic[ZRNDV_TCP])
		return ZRNDV_NEVER;
	if (now < cm->check_at)
		return cm->check_at;
	TAILQ_FOREACH(peer, &cm->peers, entry)
		if (peer->bootstrap && !zrndv_peer_is_dialling(peer) &&
		    (zrndv_channel_silent(peer->dialled, timeout) ||
		     zrndv_channel_silent(peer->accepted, timeout)))
			zrndv_peer_fail(peer, -FI_ETIMEDOUT,
					"its host was silent for FI_ZRNDV_PEER_TIMEOUT");
	cm->check_at = now + zrndv_max(timeout / 8, CHECK_GAP_MIN);
	return cm->check_at;
}

static void free_closed(struct zrndv_cm *cm)
{
	struct zrndv_channel *channel;

	ZRNDV_FOREACH_SAFE(channel, &cm->closed, entry)
		free(channel);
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
	/* Events that we have yet to hear of may forestall a timeout. */
	next = count == EVENTS ? now :
				 zrndv_min(zrndv_dial_timers(cm, now), check_silence(cm, now));
	ZRNDV_FOREACH_SAFE(peer, &cm->failed, fail_entry)
		any |= zrndv_peer_end(peer);
	next = zrndv_min(next, zrndv_accept_timers(cm, now));
	next = zrndv_min(next, zrndv_upgrade_turn(cm, now));
	free_closed(cm);

	cm->timer_at = next;
	if (count == EVENTS || !TAILQ_EMPTY(&cm->failed))
		cm->turn_at = 0;
	else if (cm->stranger_count || !TAILQ_EMPTY(&cm->dialling))
		cm->turn_at = now + TURN_GAP_PENDING;
	else
		cm->turn_at = now + TURN_GAP;
	return any || count > 0;
}

void zrndv_cm_wake_at(struct zrndv_cm *cm, uint64_t when)
{
	/* A time of zero would switch the timer off. */
	struct itimerspec at = { .it_value = { (time_t)(when / ZRNDV_SEC),
					       (long)(when % ZRNDV_SEC) | 1 } };

	if (when < cm->timer_set && !timerfd_settime(cm->timer.fd, TFD_TIMER_ABSTIME, &at, NULL))
		cm->timer_set = when;
}

bool zrndv_cm_arm(struct zrndv_cm *cm)
{
	uint64_t wake_at = cm->timer_at;
	bool idle = cm->turn_at && !zrndv_upgrade_due(cm);
	struct zrndv_nic *nic;

	ZRNDV_FOREACH_NIC(nic, cm, ~0U)
		idle = nic->ops->arm(nic, &wake_at) && idle;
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
	return !peer->bootstrap ||
	       (zrndv_upgrade_finish(peer) && peer->bootstrap->ops->finish(peer->bootstrap));
}

void zrndv_cm_close(struct zrndv_cm *cm)
{
	struct zrndv_peer *peer;
	struct zrndv_nic *nic;

	zrndv_listen_close(cm);
	zrndv_accept_close(cm);
	TAILQ_FOREACH(peer, &cm->peers, entry)
		zrndv_peer_close(peer);
	ZRNDV_FOREACH_SAFE(peer, &cm->peers, entry)
		zrndv_peer_free(peer);
	ZRNDV_FOREACH_NIC(nic, cm, ~0U)
		nic->ops->destroy(nic);
	zrndv_ledgers_close(cm);
	free_closed(cm);
	zrndv_fd_close(&cm->timer.fd);
	zrndv_fd_close(&cm->epoll);
}
