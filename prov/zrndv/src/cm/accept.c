/* SPDX-License-Identifier: BSD-2-Clause */
/* The accepting side: callers, which are strangers until their hello has been read and checked. */
#include <fcntl.h>
#include <sys/epoll.h>

#include "base/fd.h"
#include "base/log.h"
#include "cm/handshake.h"

enum { STRANGERS_MAX = 256, ACCEPT_BATCH = 64 };
/* More than any backlog holds. It only keeps a stream of callers from holding us for ever. */
enum { ACCEPT_ALL_MAX = 1 << 17 };
#define HELLO_TIMEOUT (10 * ZRNDV_SEC)
#define HELLO_TIMEOUT_CROWDED ZRNDV_SEC
#define PAUSE (50 * ZRNDV_MS)
/* Callers wait this long for a descriptor to come free, since a refusal loses their first frames.
 */
#define SHORTAGE_TIMEOUT ZRNDV_SEC

void zrndv_accept_unlist(struct zrndv_cm *cm, struct zrndv_channel *channel)
{
	TAILQ_REMOVE(&cm->strangers, channel, entry);
	cm->stranger_count--;
}

void zrndv_accept_drop(struct zrndv_cm *cm, struct zrndv_channel *channel)
{
	zrndv_accept_unlist(cm, channel);
	zrndv_channel_close(cm, &channel);
}

void zrndv_accept_refuse(struct zrndv_cm *cm, struct zrndv_channel *channel,
			 enum zrndv_refusal refusal)
{
	struct zrndv_greeting answer = zrndv_greeting_make(cm, ZRNDV_REFUSED, NULL);

	answer.prefix.refusal = refusal;
	zrndv_greeting_send(channel, &answer, NULL);
	zrndv_warn("refused a connection: %s", zrndv_refusal_meaning(refusal)->why);
	cm->env.stats->event[ZRNDV_EV_PEER_REFUSED]++;
	zrndv_accept_drop(cm, channel);
}

void zrndv_accept_park(struct zrndv_cm *cm, struct zrndv_channel *channel, uint64_t until)
{
	channel->watch.role = ZRNDV_ROLE_PARKED;
	channel->since = until;
	zrndv_watch_remove(cm, &channel->watch);
}

void zrndv_accept_read_hello(struct zrndv_cm *cm, struct zrndv_channel *channel)
{
	const struct zrndv_greeting *hello = &channel->greeting;
	int err = zrndv_greeting_read(channel);
	enum zrndv_refusal refusal;
	struct zrndv_name from;

	if (err == -FI_EAGAIN)
		return;
	if (!err && (hello->prefix.kind != ZRNDV_HELLO ||
		     zrndv_name_read(FI_FORMAT_UNSPEC, &hello->from, sizeof(from), &from)))
		err = -EPROTO;
	if (err == -EPROTONOSUPPORT) {
		zrndv_accept_refuse(cm, channel, ZRNDV_WRONG_VERSION);
	} else if (err) {
		cm->env.stats->event[ZRNDV_EV_PEER_REFUSED] += channel->have > 0;
		zrndv_accept_drop(cm, channel);
	} else {
		refusal = zrndv_greeting_judge(cm, channel);
		if (!refusal && channel->fds[ZRNDV_SHM_FDS - 1] == -EMFILE)
			refusal = zrndv_greeting_shares_tcp(cm, hello) ? ZRNDV_NO_SHARED_MEMORY :
									 ZRNDV_NO_RESOURCES;
		if (refusal)
			zrndv_accept_refuse(cm, channel, refusal);
		else
			zrndv_admit(cm, channel);
	}
}

static void pause_listening(struct zrndv_cm *cm)
{
	zrndv_listen_pause(cm, true);
	cm->listen_at = zrndv_now() + PAUSE;
}

int zrndv_accept_keep_spare(struct zrndv_cm *cm)
{
	if (cm->spare_fd < 0)
		cm->spare_fd = ZRNDV_FD_OPEN(fcntl(cm->epoll, F_DUPFD_CLOEXEC, 0));
	return zrndv_min(cm->spare_fd, 0);
}

/* 0, or the reason why there is no new stranger. */
static int take_caller(struct zrndv_cm *cm, struct zrndv_watch *listener,
		       struct zrndv_channel **channel)
{
	int fd = ZRNDV_FD_OPEN(accept4(listener->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC));

	if (fd < 0)
		return fd;
	*channel = zrndv_channel_open(cm, fd, listener == &cm->listener[ZRNDV_LISTEN_LOCAL]);
	if (!*channel)
		return -ECONNABORTED;
	TAILQ_INSERT_TAIL(&cm->strangers, *channel, entry);
	cm->stranger_count++;
	return 0;
}

/* We are at the hard limit of descriptors. Left in the backlog, callers would wait for ever. */
static void turn_callers_away(struct zrndv_cm *cm, struct zrndv_watch *listener)
{
	struct zrndv_channel *channel;

	if (!cm->short_since)
		cm->short_since = zrndv_now();
	if (zrndv_now() - cm->short_since < SHORTAGE_TIMEOUT)
		return;
	zrndv_fd_close(&cm->spare_fd);
	for (int i = 0; i < STRANGERS_MAX && !take_caller(cm, listener, &channel); i++)
		zrndv_accept_refuse(cm, channel, ZRNDV_NO_RESOURCES);
	zrndv_accept_keep_spare(cm);
}

/* Returns false once there is nothing more to accept. */
static bool accept_one(struct zrndv_cm *cm, struct zrndv_watch *listener)
{
	struct zrndv_channel *channel;
	int err = cm->stranger_count < STRANGERS_MAX ? take_caller(cm, listener, &channel) :
						       -FI_EBUSY;

	if (err == -EMFILE)
		turn_callers_away(cm, listener);
	else
		cm->short_since = 0;
	if (err) {
		/* The listener stays readable, and would have us spin. */
		if (err != -EAGAIN && err != -ECONNABORTED && err != -EINTR)
			pause_listening(cm);
		return false;
	}
	zrndv_accept_keep_spare(cm);
	if (zrndv_watch_set(cm, &channel->watch, ZRNDV_ROLE_STRANGER, EPOLLIN))
		zrndv_accept_refuse(cm, channel, ZRNDV_NO_RESOURCES);
	else
		zrndv_accept_read_hello(cm, channel);
	return true;
}

void zrndv_accept_from(struct zrndv_cm *cm, struct zrndv_watch *listener)
{
	for (int i = 0; i < ACCEPT_BATCH && accept_one(cm, listener); i++)
		;
}

void zrndv_accept_all(struct zrndv_cm *cm)
{
	struct zrndv_channel *channel;

	ZRNDV_FOREACH_SAFE(channel, &cm->strangers, entry)
		if (channel->watch.role == ZRNDV_ROLE_STRANGER)
			zrndv_accept_read_hello(cm, channel);
	for (size_t i = 0; i < ZRNDV_COUNT(cm->listener); i++)
		for (int n = 0; n < ACCEPT_ALL_MAX && cm->listener[i].added; n++)
			if (!accept_one(cm, &cm->listener[i]))
				break;
}

static uint64_t due(const struct zrndv_channel *channel, uint64_t timeout)
{
	return channel->since + (channel->watch.role == ZRNDV_ROLE_PARKED ? 0 : timeout);
}

uint64_t zrndv_accept_timers(struct zrndv_cm *cm, uint64_t now)
{
	uint64_t timeout =
		cm->stranger_count < STRANGERS_MAX ? HELLO_TIMEOUT : HELLO_TIMEOUT_CROWDED;
	struct zrndv_channel *channel;
	uint64_t next;

	if (now >= cm->listen_at) {
		zrndv_listen_pause(cm, false);
		cm->listen_at = ZRNDV_NEVER;
	}
	ZRNDV_FOREACH_SAFE(channel, &cm->strangers, entry) {
		if (now < due(channel, timeout))
			continue;
		if (channel->watch.role == ZRNDV_ROLE_PARKED) {
			zrndv_admit(cm, channel);
		} else {
			/* It may be we who were away. */
			zrndv_accept_read_hello(cm, channel);
			if (channel->watch.role == ZRNDV_ROLE_STRANGER) {
				cm->env.stats->event[ZRNDV_EV_PEER_REFUSED]++;
				zrndv_accept_drop(cm, channel);
			}
		}
	}
	next = cm->listen_at;
	TAILQ_FOREACH(channel, &cm->strangers, entry)
		next = zrndv_min(next, due(channel, timeout));
	return next;
}

void zrndv_accept_close(struct zrndv_cm *cm)
{
	while (!TAILQ_EMPTY(&cm->strangers))
		zrndv_accept_drop(cm, TAILQ_FIRST(&cm->strangers));
	zrndv_fd_close(&cm->spare_fd);
}
